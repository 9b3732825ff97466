{%- let name = origin.name.as_str() -%}
{%- let prefix = origin.macro_prefix.as_str() -%}
{%- macro constants(variable, members) -%}
static const struct {
{%- for member in members %}
    {{ member.declaration }};
{%- endfor %}
} {{ variable }} = {
{%- for member in members %}
    {
{{ member.values }}
    },
{%- endfor %}
};
{%- endmacro -%}
/* {{ origin.mark }} from the bundle {{ origin.bundle }}. Export again instead of editing it. */

#include "{{ name }}.h"

#if SIZE_MAX < UINT32_MAX
#error "Sidewire needs a 32-bit processor."
#endif
{% for definition in definitions %}
#define {{ definition }}
{%- endfor %}

#include "{{ name }}_kernels.h"
{%- if let Some(offline) = offline %}

struct stored_answer {
{%- if offline.is_numeric %}
    float value;
    float low;
    float high;
{%- else %}
    /* Where it starts in `label_texts`. */
    uint32_t label;
    float confidence;
{%- endif %}
};
{%- endif %}

{% call constants("model", members) %}{% endcall %}

static struct {
    /* A layer's outputs take the place of numbers that no later layer reads. */
    float work[{{ work }}];
    /* The inputs of the trained layer that is running. Following floats aligns them for LDRD. */
    level_type levels[{{ levels }}];
{%- if let Some(sound) = inputs.sound %}
    struct clip clip;
{%- if sound.others > 0 %}
    /* A sample without its clip. */
    float others[{{ sound.others }}];
{%- endif %}
{%- endif %}
} memory;

/* Neither compiles unless the header's figure is right. */
typedef char flash_is_as_stated[sizeof model == {{ prefix }}_FLASH_BYTES ? 1 : -1];
typedef char ram_is_as_stated[sizeof memory == {{ prefix }}_RAM_BYTES ? 1 : -1];

/* `x` is a sample, without its clip if it has one. */
static void run_layers(const float *x, uint8_t *code) {
    float *const work = memory.work;
    level_type *const levels = memory.levels;
    float step;
    (void)x;
{% for step in steps %}
    {{ step }};
{%- endfor %}
}

static {{ name }}_mark mark_for(enum finding finding) {
    if (finding == FOUND_NOTHING) {
        return {{ prefix }}_ORDINARY;
    }
    return finding == FOUND_GAP ? {{ prefix }}_MISSING : {{ prefix }}_OUT_OF_RANGE;
}
{%- if let Some(sound) = inputs.sound %}

#define SOUND_START {{ sound.start }}
#define SOUND_END (SOUND_START + MEL_LENGTH)
/* Whether every training row had a sound. */
#define SOUND_IS_COMPLETE {% if sound.is_complete %}1{% else %}0{% endif %}

size_t {{ name }}_hear(const float *samples, size_t count) {
    const struct mel_tables tables = {model.mel_taper, model.mel_turns, model.mel_filters};
    const size_t room = MEL_LENGTH - memory.clip.heard;
    const size_t taken = count < room ? count : room;
    take_piece(&memory.clip, samples, taken, &tables, memory.work);
    return taken;
}
{%- if sound.has_full_scale %}

size_t {{ name }}_hear_pcm(const int16_t *samples, size_t count) {
    size_t taken = 0;
    for (; taken < count && memory.clip.heard < MEL_LENGTH; taken++) {
        const float sample = (float)samples[taken] / 32768.0f;
        {{ name }}_hear(&sample, 1);
    }
    return taken;
}
{%- endif %}

{{ name }}_mark {{ name }}_encode_heard(const float *others, uint8_t code[{{ prefix }}_CODE_BYTES]) {
    const struct mel_tables tables = {model.mel_taper, model.mel_turns, model.mel_filters};
    const int is_dead = SOUND_IS_COMPLETE && !memory.clip.survey.varies;
    end_clip(&memory.clip, &tables, memory.work);
    run_layers(others, code);
    empty_clip(&memory.clip);
    if (is_dead) {
        return {{ prefix }}_MISSING;
    }
    return mark_for(judge(others, model.expectations, {{ inputs.judged }}, model.ranges));
}

static const float *without_sound(const float *x) {
{%- if sound.others > 0 %}
    copy(memory.others, x, SOUND_START);
    copy(memory.others + SOUND_START, x + SOUND_END, {{ prefix }}_INPUTS - SOUND_END);
    return memory.others;
{%- else %}
    return x;
{%- endif %}
}

void {{ name }}_encode(const float x[{{ prefix }}_INPUTS], uint8_t code[{{ prefix }}_CODE_BYTES]) {
    empty_clip(&memory.clip);
    {{ name }}_hear(x + SOUND_START, MEL_LENGTH);
    {{ name }}_encode_heard(without_sound(x), code);
}

{{ name }}_mark {{ name }}_suspect(const float x[{{ prefix }}_INPUTS]) {
    if (SOUND_IS_COMPLETE && !has_sound(x + SOUND_START)) {
        return {{ prefix }}_MISSING;
    }
    return mark_for(judge(without_sound(x), model.expectations, {{ inputs.judged }}, model.ranges));
}
{%- else %}

void {{ name }}_encode(const float x[{{ prefix }}_INPUTS], uint8_t code[{{ prefix }}_CODE_BYTES]) {
    run_layers(x, code);
}

{{ name }}_mark {{ name }}_suspect(const float x[{{ prefix }}_INPUTS]) {
    return mark_for(judge(x, model.expectations, {{ inputs.judged }}, model.ranges));
}
{%- endif %}
{%- if inputs.slots > 0 %}

/* These stand apart from the model, so that a linker drops them with the function. */
{% call constants("spellings", inputs.spellings.members) %}{% endcall %}

float {{ name }}_token(size_t input, const char *text) {
{%- if inputs.sound.is_some() %}
    input -= input >= SOUND_END ? MEL_LENGTH : 0;
{%- endif %}
    for (const struct slot *slot = model.slots; slot < model.slots + {{ inputs.slots }}; slot++) {
        for (uint32_t token = slot->first_token; slot->input == input && token < slot->end_token; token++) {
            const uint8_t *known = spellings.texts + spellings.starts[token - 1];
            const uint8_t *given = (const uint8_t *)text;
            for (; *known == *given; known++, given++) {
                if (*known == 0) {
                    return (float)token;
                }
            }
        }
    }
    return 0.0f;
}
{%- endif %}
{%- if inputs.has_clock %}

void {{ name }}_clock(float hour, int weekday, float column[11]) {
    const float days = clamp(hour, 0.0f, 24.0f) / 24.0f;
    column[0] = sine_of_turns(days);
    column[1] = sine_of_turns(days + 0.25f);
    column[2] = sine_of_turns(2.0f * days);
    column[3] = sine_of_turns(2.0f * days + 0.25f);
    for (int day = 0; day < 7; day++) {
        column[4 + day] = day == weekday ? 1.0f : 0.0f;
    }
}
{%- endif %}
{%- if inputs.ring.is_some() %}

int {{ name }}_push({{ name }}_window *window, const float reading[{{ prefix }}_CHANNELS]) {
    const uint32_t length = {{ prefix }}_WINDOW_LENGTH;
    const uint32_t place = window->next % length;
    for (size_t channel = 0; channel < {{ prefix }}_CHANNELS; channel++) {
        const struct ring ring = model.rings[channel];
        window->x[ring.input + place * ring.stride] = reading[channel];
    }
    window->next = (place + 1) % length;
    window->seen++;
    if (window->seen != length && window->seen < length + {{ prefix }}_WINDOW_HOP) {
        return 0;
    }

    for (size_t channel = 0; channel < {{ prefix }}_CHANNELS; channel++) {
        straighten(window->x, model.rings[channel], length, window->next);
    }
    window->next = 0;
    window->seen = length;
    return 1;
}
{%- endif %}
{%- if let Some(offline) = offline %}

{{ name }}_answer {{ name }}_offline(const uint8_t code[{{ prefix }}_CODE_BYTES]) {
    size_t prefix = 0;
    for (size_t bit = 0; bit < {{ prefix }}_OFFLINE_BITS; bit++) {
        prefix = prefix << 1 | ((size_t)code[bit / 8] >> (7 - bit % 8) & 1u);
    }
    const struct stored_answer stored = model.answers[prefix];
{%- if offline.is_numeric %}
    const {{ name }}_answer answer = {stored.value, stored.low, stored.high};
{%- else %}
    const {{ name }}_answer answer = {(const char *)model.label_texts + stored.label, stored.confidence};
{%- endif %}
    return answer;
}
{%- endif %}

