# For `piigate serve` behind an LLM gateway, where tool calls are JSON. It reads text as `redact` does.
# Stock Presidio cannot load this file, as it does not know the normalizer.
supported_languages: [en]
default_score_threshold: 0
text_normalizer: {type: syntax}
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
    add_gate_entities: true
