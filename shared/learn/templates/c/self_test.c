{%- let name = origin.name.as_str() -%}
{%- let prefix = origin.macro_prefix.as_str() -%}
/* {{ origin.mark }} from the bundle {{ origin.bundle }}. Export again instead of editing it. */

#include "{{ name }}.h"

/* Made-up samples, with the codes that edge.onnx gives for them. */
static const struct known {
{%- if others > 0 %}
    float x[{{ others }}];
{%- endif %}
{%- if pcm > 0 %}
    /* The start of a clip. */
    int16_t pcm[{{ pcm }}];
{%- endif %}
    uint8_t code[{{ prefix }}_CODE_BYTES];
    /* A bit is left out where its feature is so near the edge of a cell that rounding decides. */
    uint8_t checked[{{ prefix }}_CODE_BYTES];
} cases[{{ cases.len() }}] = {
{%- for case in cases %}
    {
{%- for member in case %}
    {
{{ member }}
    },
{%- endfor %}
    },
{%- endfor %}
};

int {{ name }}_self_test(void) {
    int wrong = 0;
    uint8_t code[{{ prefix }}_CODE_BYTES];
{%- if pcm > 0 %}
    /* This ends any clip that has been begun. */
    {{ name }}_encode_heard({% if others > 0 %}cases[0].x{% else %}NULL{% endif %}, code);
{%- endif %}
    for (const struct known *known = cases; known < cases + {{ cases.len() }}; known++) {
{%- if pcm > 0 %}
        for (size_t at = 0; at < {{ pcm }}; at++) {
            const float sample = known->pcm[at];
            {{ name }}_hear(&sample, 1);
        }
        {{ name }}_encode_heard({% if others > 0 %}known->x{% else %}NULL{% endif %}, code);
{%- else %}
        {{ name }}_encode(known->x, code);
{%- endif %}
        int differences = 0;
        for (size_t at = 0; at < {{ prefix }}_CODE_BYTES; at++) {
            differences |= (code[at] ^ known->code[at]) & known->checked[at];
        }
        wrong += differences != 0;
    }
    return wrong;
}

