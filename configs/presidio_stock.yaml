# Gates a stock Presidio with no code change. First build the model that it names:
#   python -m spacy assemble configs/spacy_lite.cfg en_gated
supported_languages: [en]
nlp_configuration:
  nlp_engine_name: spacy
  models: [{lang_code: en, model_name: en_gated}]
  ner_model_configuration:
    model_to_presidio_entity_mapping:
      {PERSON: PERSON, NORP: NRP, FAC: LOCATION, LOC: LOCATION, GPE: LOCATION, DATE: DATE_TIME, TIME: DATE_TIME}
    labels_to_ignore:
      [ORG, CARDINAL, EVENT, LANGUAGE, LAW, MONEY, ORDINAL, PERCENT, PRODUCT, QUANTITY, WORK_OF_ART]
