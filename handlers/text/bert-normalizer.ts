import { flag, pickFields } from '../../src/formats/fields.js'

const dropped = /(?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\p{Cs}\ufffd]/gu
const ideographs =
  /[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/gu

/** Letter by letter, as the Rust tokenizers do: `toLowerCase` alone gives a word a final sigma. */
export function lowerCase(text: string): string {
  return text.replaceAll('Σ', 'σ').toLowerCase()
}

/**
 * Stands in for the JavaScript library's BertNormalizer, which gives other tokens than Python's for
 * Greek capitals and for ideographs beyond U+FFFF.
 */
export function bertNormalizer(config: unknown): (text: string) => string {
  const {
    clean_text = true,
    handle_chinese_chars = true,
    lowercase = true,
    strip_accents = lowercase,
  } = pickFields('The normalizer in tokenizer.json', config, {
    clean_text: flag,
    handle_chinese_chars: flag,
    lowercase: flag,
    strip_accents: flag,
  })
  return (original) => {
    let text = original
    if (clean_text) text = text.replace(dropped, '').replace(/[^\S ]/g, ' ')
    if (handle_chinese_chars) text = text.replace(ideographs, ' $& ')
    if (strip_accents) text = text.normalize('NFD').replace(/\p{Mn}/gu, '')
    return lowercase ? lowerCase(text) : text
  }
}
