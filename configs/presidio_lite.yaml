# Presidio's default analyzer behind the bundled gate, on any CPU.
# Load it with GatedAnalyzerEngineProvider or `piigate ... --config`. Stock Presidio runs it ungated.
supported_languages: [en]
default_score_threshold: 0
nlp_configuration:
  nlp_engine_name: spacy
  models: [{lang_code: en, model_name: en_core_web_lg}]
  ner_model_configuration:
    model_to_presidio_entity_mapping:
      {PERSON: PERSON, NORP: NRP, FAC: LOCATION, LOC: LOCATION, GPE: LOCATION, DATE: DATE_TIME, TIME: DATE_TIME}
    labels_to_ignore:
      [ORG, CARDINAL, EVENT, LANGUAGE, LAW, MONEY, ORDINAL, PERCENT, PRODUCT, QUANTITY, WORK_OF_ART]
  pii_gate:
    model: lite
    may_miss: []      # [DATE_TIME, NRP] skips more, if you need not mask those
    unit: span        # or passage, or document
    audit_rate: 0.0
