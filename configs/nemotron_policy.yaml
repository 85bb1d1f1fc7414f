# The published head's policy over the 55 labels of nvidia/Nemotron-PII.
# Its card gives only the count of 38: url and swift_bic are inferred from that.
counted: [
  account_number, api_key, bank_routing_number, biometric_identifier, certificate_license_number,
  city, coordinate, county, credit_debit_card, customer_id, cvv, date_of_birth, device_identifier,
  email, employee_id, fax_number, first_name, health_plan_beneficiary_number, http_cookie, ipv4,
  ipv6, last_name, license_plate, mac_address, medical_record_number, national_id, password,
  phone_number, pin, postcode, ssn, street_address, swift_bic, tax_id, unique_id, url, user_name,
  vehicle_identifier,
]
counted_from: {age: 90}
not_counted: [
  blood_type, company_name, country, date, date_time, education_level, employment_status, gender,
  language, occupation, political_view, race_ethnicity, religious_belief, sexuality, state, time,
]
