"""The labels of other models and services for each entity type, ignoring case and separators."""

_PRESIDIO_IDS = """
ABA_ROUTING_NUMBER AU_ABN AU_ACN AU_MEDICARE AU_TFN CA_SIN DE_BSNR DE_FUEHRERSCHEIN
DE_HANDELSREGISTER DE_HEALTH_INSURANCE DE_ID_CARD DE_KFZ DE_LANR DE_PASSPORT DE_SOCIAL_SECURITY
DE_TAX_ID DE_TAX_NUMBER DE_VAT_ID ES_NIE ES_NIF ES_PASSPORT FI_PERSONAL_IDENTITY_CODE IN_AADHAAR
IN_GSTIN IN_PAN IN_PASSPORT IN_VEHICLE_REGISTRATION IN_VOTER IT_DRIVER_LICENSE IT_FISCAL_CODE
IT_IDENTITY_CARD IT_PASSPORT IT_VAT_CODE KR_BRN KR_DRIVER_LICENSE KR_FRN KR_PASSPORT KR_RRN NG_NIN
NG_VEHICLE_REGISTRATION PH_PASSPORT PH_TIN PH_UMID PL_PESEL SE_ORGANISATIONSNUMMER SE_PERSONNUMMER
SG_NRIC_FIN SG_UEN TH_TNIN TR_LICENSE_PLATE TR_NATIONAL_ID UK_DRIVING_LICENCE UK_NINO UK_PASSPORT
UK_VEHICLE_REGISTRATION US_CLAIM_NUMBER US_HEALTH_INSURANCE_MEMBER_ID US_MBI US_NPI
US_PRESCRIPTION_NUMBER US_PRIOR_AUTHORIZATION_NUMBER US_PROVIDER_TAX_ID US_REFERRAL_NUMBER
ZA_COMPANY_REGISTRATION ZA_DRIVER_LICENSE ZA_ID_NUMBER ZA_INCOME_TAX_NUMBER ZA_LICENSE_PLATE
ZA_PASSPORT ZA_TRAFFIC_REGISTER_NUMBER ZA_VAT_NUMBER
"""
_AZURE_LANGUAGE_IDS = """
ARNationalIdentityNumber AUBankAccountNumber AUDriversLicenseNumber AUMedicalAccountNumber
AUPassportNumber AUTaxFileNumber AUBusinessNumber AUCompanyNumber ATIdentityCard
ATTaxIdentificationNumber ATValueAddedTaxNumber AzureDocumentDBAuthKey
AzureIAASDatabaseConnectionAndSQLString AzureIoTConnectionString AzurePublishSettingPassword
AzureRedisCacheString AzureSAS AzureServiceBusString AzureStorageAccountKey
AzureStorageAccountGeneric BENationalNumber BENationalNumberV2 BEValueAddedTaxNumber BRCPFNumber
BRLegalEntityNumber BRNationalIDRG BGUniformCivilNumber CABankAccountNumber CADriversLicenseNumber
CAHealthServiceNumber CAPassportNumber CAPersonalHealthIdentification CASocialInsuranceNumber
CLIdentityCardNumber CNResidentIdentityCardNumber HRIdentityCardNumber HRNationalIDNumber
HRPersonalIdentificationNumber HRPersonalIdentificationOIBNumberV2 CYIdentityCard
CYTaxIdentificationNumber CZPersonalIdentityNumber CZPersonalIdentityV2
DKPersonalIdentificationNumber DKPersonalIdentificationV2 DrugEnforcementAgencyNumber
EEPersonalIdentificationCode EUDriversLicenseNumber EUNationalIdentificationNumber EUPassportNumber
EUSocialSecurityNumber EUTaxIdentificationNumber FIEuropeanHealthNumber FINationalID FINationalIDV2
FIPassportNumber FRDriversLicenseNumber FRHealthInsuranceNumber FRNationalID FRPassportNumber
FRSocialSecurityNumber FRTaxIdentificationNumber FRValueAddedTaxNumber DEDriversLicenseNumber
DEPassportNumber DEIdentityCardNumber DETaxIdentificationNumber DEValueAddedNumber GRNationalIDCard
GRNationalIDV2 GRTaxIdentificationNumber HKIdentityCardNumber HUValueAddedNumber
HUPersonalIdentificationNumber HUTaxIdentificationNumber INPermanentAccount
INUniqueIdentificationNumber IDIdentityCardNumber IEPersonalPublicServiceNumber
IEPersonalPublicServiceNumberV2 ILBankAccountNumber ILNationalID ITDriversLicenseNumber
ITFiscalCode ITValueAddedTaxNumber JPBankAccountNumber JPDriversLicenseNumber JPPassportNumber
JPResidentRegistrationNumber JPSocialInsuranceNumber JPMyNumberCorporate JPMyNumberPersonal
JPResidenceCardNumber LVPersonalCode LTPersonalCode LUNationalIdentificationNumberNatural
LUNationalIdentificationNumberNonNatural MYIdentityCardNumber MTIdentityCardNumber MTTaxIDNumber
NLCitizensServiceNumber NLCitizensServiceNumberV2 NLTaxIdentificationNumber NLValueAddedTaxNumber
NZBankAccountNumber NZDriversLicenseNumber NZInlandRevenueNumber NZMinistryOfHealthNumber
NZSocialWelfareNumber NOIdentityNumber PHUnifiedMultiPurposeIDNumber PLIdentityCard PLNationalID
PLNationalIDV2 PLPassportNumber PLTaxIdentificationNumber PLREGONNumber PTCitizenCardNumber
PTCitizenCardNumberV2 PTTaxIdentificationNumber ROPersonalNumericalCode RUPassportNumberDomestic
RUPassportNumberInternational SANationalID SGNationalRegistrationIdentityCardNumber
SKPersonalNumber SITaxIdentificationNumber SIUniqueMasterCitizenNumber ZAIdentificationNumber
KRResidentRegistrationNumber ESDNI ESSocialSecurityNumber ESTaxIdentificationNumber
SQLServerConnectionString SENationalID SENationalIDV2 SEPassportNumber SETaxIdentificationNumber
SWIFTCode CHSocialSecurityNumber TWNationalID TWPassportNumber TWResidentCertificate
THPopulationIdentificationCode TRNationalIdentificationNumber UKDriversLicenseNumber
UKElectoralRollNumber UKNationalHealthNumber UKNationalInsuranceNumber UKUniqueTaxpayerNumber
USUKPassportNumber USBankAccountNumber USDriversLicenseNumber USIndividualTaxpayerIdentification
UAPassportNumberDomestic UAPassportNumberInternational
"""

# From spaCy, CoNLL, i2b2, Nemotron-PII, common GLiNER prompts and Presidio's own recognizers.
LABELS = {
    "PII": "generic_pii_entity unknown all default",
    "PERSON": "per name first_name last_name full_name person_name patient staff hcw doctor",
    "LOCATION": """gpe loc fac city county state country address street_address postcode street
        zip_code zip coordinate country_or_region location_other eu_gps_coordinates geo_coordinates
        ca_postal_code de_plz uk_postcode""",
    "DATE_TIME": "date time",
    "NRP": "norp nationality race_ethnicity religious_belief political_view",
    "ORGANIZATION": "org organisation company company_name corporation hospital hosp patorg",
    "MISC": "event language law product work_of_art",
    "AGE": "",
    "DATE_OF_BIRTH": "dob",
    "EMAIL_ADDRESS": "email",
    "PHONE_NUMBER": "phone fax fax_number za_mobile_number za_telephone_number",
    "URL": "domain_name",
    "IP_ADDRESS": "ipv4 ipv6",
    "CREDIT_CARD": "credit_debit_card credit_card_number eu_debit_card_number",
    "US_SSN": "ssn social_security social_security_number us_social_security_number",
    "IBAN_CODE": "iban international_banking_account_number",
    "ID": f"""account account_number api_key bank_routing_number bio_id biometric_identifier
        certificate_license_number crypto customer_id cvv device device_identifier employee_id
        health_plan health_plan_beneficiary_number http_cookie id_num license license_plate
        mac_address medical_license medical_record medical_record_number national_id
        passport_number password pin swift_bic tax_id uk_nhs unique_id unique_identifier
        us_bank_number us_driver_license us_itin us_passport user_name uuid vehicle
        vehicle_identifier {_PRESIDIO_IDS} {_AZURE_LANGUAGE_IDS}""",
}
