{%- let name = origin.name.as_str() -%}
{%- let prefix = origin.macro_prefix.as_str() -%}
// {{ origin.mark }}. It runs the self-test, and prints the code of a sample.

#include <{{ name }}.h>

{% if hears -%}
static float piece[64];
static float others[{{ prefix }}_INPUTS - {{ prefix }}_CLIP_SAMPLES + 1];
{%- else -%}
static float x[{{ prefix }}_INPUTS];
{%- endif %}

void setup() {
  Serial.begin(115200);
  Serial.println({{ name }}_self_test() == 0 ? "The self-test passed" : "The self-test failed");
}

void loop() {
  uint8_t code[{{ prefix }}_CODE_BYTES];
{%- if hears %}
  do {
    // Fill `piece` from the sensor here, at the rate and in the unit that {{ name }}.h gives.
  } while ({{ name }}_hear(piece, 64) == 64);
  {{ name }}_encode_heard(others, code);
{%- else %}
  // Fill `x` from the sensors here, in the order that {{ name }}.h gives.
  {{ name }}_encode(x, code);
{%- endif %}
  Serial.println(code[0], HEX);
  delay(1000);
}

