#include "protocols/tarantool/model/collation.h"

#include <stdio.h>
#include <unicode/ucol.h>

#include "protocols/tarantool/wire/errors.h"

enum { FIRST_LOCAL = 4, STRENGTHS = 3 };

/* Each has three ids in a row, one for each strength. A locale follows a name that it differs from.
 */
// clang-format off
static const char *const LANGUAGES[] = {
    "af", "am", "ar", "as", "az", "be", "bn", "bs", "bs_Cyrl", "ca", "cs", "cy", "da",
    "de__phonebook de_DE_u_co_phonebk", "de_AT_phonebook de_AT_u_co_phonebk", "dsb", "ee", "eo",
    "es", "es__traditional es_u_co_trad", "et", "fa", "fi", "fi__phonebook fi_u_co_phonebk", "fil",
    "fo", "fr_CA", "gu", "ha", "haw", "he", "hi", "hr", "hu", "hy", "ig", "is", "ja", "kk", "kl",
    "kn", "ko", "kok", "ky", "lkt", "ln", "lt", "lv", "mk", "ml", "mr", "mt", "nb", "nn", "nso",
    "om", "or", "pa", "pl", "ro", "sa", "se", "si", "si__dictionary si_u_co_dict", "sk", "sl", "sq",
    "sr", "sr_Latn", "sv", "sv__reformed sv_u_co_reformed", "ta", "te", "th", "tn", "to", "tr",
    "ug_Cyrl ug", "uk", "ur", "vi", "vo", "wae", "wo", "yo", "zh", "zh__big5han zh_u_co_big5han",
    "zh__gb2312han zh_u_co_gb2312", "zh__pinyin zh_u_co_pinyin", "zh__stroke zh_u_co_stroke",
    "zh__zhuyin zh_u_co_zhuyin",
};
// clang-format on
_Static_assert(FIRST_LOCAL + STRENGTHS * KVG_COUNT(LANGUAGES) == KVG_TNT_COLLATIONS, "ids");

kvg_tnt_collation kvg_tnt_collation_of(uint32_t id)
{
    static const kvg_tnt_collation GENERAL[FIRST_LOCAL] = {
        {"none", "", 0}, {"unicode", "", 3}, {"unicode_ci", "", 1}, {"binary", "", 0}};
    if (id < FIRST_LOCAL)
        return GENERAL[id];
    const char *language = LANGUAGES[(id - FIRST_LOCAL) / STRENGTHS];
    const size_t size = strcspn(language, " ");
    kvg_tnt_collation out = {.locale = language[size] == ' ' ? language + size + 1 : language,
                             .strength = (id - FIRST_LOCAL) % STRENGTHS + 1};
    snprintf(out.name, sizeof out.name, "unicode_%.*s_s%u", (int)size, language, out.strength);
    return out;
}

bool kvg_tnt_collator_open(uint32_t id, kvg_tnt_collator **out, kvg_error *err)
{
    *out = NULL;
    if (id >= KVG_TNT_COLLATIONS)
        return kvg_tnt_fail(err, WRONG_INDEX_OPTIONS, "collation was not found by ID");
    const kvg_tnt_collation collation = kvg_tnt_collation_of(id);
    if (collation.strength == 0)
        return true;
    UErrorCode status = U_ZERO_ERROR;
    *out = ucol_open(collation.locale, &status);
    if (U_FAILURE(status))
        return kvg_tnt_fail(err, CANT_CREATE_COLLATION, u_errorName(status));
    ucol_setStrength(*out, (UCollationStrength)(UCOL_PRIMARY + collation.strength - 1));
    return true;
}

void kvg_tnt_collator_close(kvg_tnt_collator *collator)
{
    ucol_close(collator);
}

void kvg_tnt_put_sort_key(kvg_buffer *out, const kvg_tnt_collator *collator, kvg_bytes text)
{
    UCharIterator characters;
    uiter_setUTF8(&characters, text.size > 0 ? (const char *)text.data : "", (int32_t)text.size);
    uint32_t state[2] = {0};
    /* ICU starts from the first character for each piece, so the pieces double. */
    for (int32_t wanted = 2 * (int32_t)text.size + 16;; wanted *= 2) {
        uint8_t *room = kvg_buffer_reserve(out, (size_t)wanted);
        if (room == NULL)
            return;
        UErrorCode status = U_ZERO_ERROR;
        const int32_t size =
            ucol_nextSortKeyPart(collator, &characters, state, room, wanted, &status);
        out->failed |= U_FAILURE(status);
        out->size += (size_t)size;
        if (size < wanted)
            break;
    }
    kvg_buffer_put_byte(out, 0);
}

uint32_t kvg_tnt_collation_version(void)
{
    return U_ICU_VERSION_MAJOR_NUM;
}
