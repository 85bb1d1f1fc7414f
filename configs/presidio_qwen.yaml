# The published Qwen3.5-4B head on a GPU, ahead of BERT NER on the CPU. Needs the gpu extra.
# It pays only in front of heavy work: see docs/qwen.md.
supported_languages: [en]
default_score_threshold: 0
nlp_configuration:
  nlp_engine_name: transformers
  models:
    - lang_code: en
      model_name: {spacy: en_core_web_sm, transformers: dslim/bert-base-NER}
  ner_model_configuration:
    model_to_presidio_entity_mapping: {PER: PERSON, LOC: LOCATION}
    labels_to_ignore: [ORG, MISC]
  pii_gate:
    model: qwen
    device: cuda
    threshold: 0.0297   # its card's 0.5% miss rate; calibrate your own
