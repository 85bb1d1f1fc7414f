# The published head's method on Nemotron-PII:
#   piigate fit nemotron-pii --recipe configs/nemotron_fit.yaml --device cuda -o my_gate
# Options on the command line overrule these, as in --model lite.
model: qwen
policy: nemotron_policy.yaml
group_column: uid      # each record occurs twice, for the us and intl locales
max_examples: 14000
unit: passage          # nearly every whole record holds PII
miss_rate: 0.005
