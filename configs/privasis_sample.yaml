# The curation recipe of beyond369/Privasis-USA-Curated-37k, for nvidia/Privasis-USA:
#   piigate sample privasis-usa --recipe configs/privasis_sample.yaml -o privasis.jsonl
# Later commands need `--text-column record` for that file.
# `record` and `record_tags` are the columns of a sibling dataset, not confirmed for this one. A wrong
# one stops with the list of those present; then set --text-column, --domain-column or --tags-column.
size: 37000
text_column: record
min_chars: 500
max_chars: 16000
person_column: nemotron_personas_usa_uuid
# A row's domain is its first tag that has a quota, and its other tags give its weight.
domain_column: record_tags
quotas: {research: 0.25, tech: 0.25, legal: 0.20, medical: 0.15, finance: 0.15}
tags_column: record_tags
tag_weights:
  {notes: 0.05, marketing: 0.05, sales: 0.05, other: 0.05,
   admin: 0.5, project: 0.5, hr: 0.5, creative: 0.5, educational: 0.5}
