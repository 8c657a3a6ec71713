// Whisper's languages, by their codes and their English names.

import { badRequest } from '../../src/base/core/errors.js'
import { preview } from '../../src/base/formats/messages.js'

const englishNames = new Intl.DisplayNames('en', { type: 'language', fallback: 'code' })

/** Whisper's names where they are not Unicode's. It takes the others for the same language too. */
const ownNames: Readonly<Record<string, readonly string[]>> = {
  bn: ['bengali'],
  ca: ['catalan', 'valencian'],
  es: ['spanish', 'castilian'],
  ht: ['haitian creole', 'haitian'],
  lb: ['luxembourgish', 'letzeburgesch'],
  mi: ['maori'],
  my: ['myanmar', 'burmese'],
  nl: ['dutch', 'flemish'],
  nn: ['nynorsk'],
  pa: ['punjabi', 'panjabi'],
  ps: ['pashto', 'pushto'],
  ro: ['romanian', 'moldavian', 'moldovan'],
  si: ['sinhala', 'sinhalese'],
  tl: ['tagalog'],
  zh: ['chinese', 'mandarin'],
}

function codeIn(token: string): string {
  return token.replace(/^<\||\|>$/g, '')
}

function namesOf(token: string): readonly string[] {
  const code = codeIn(token)
  if (Object.hasOwn(ownNames, code)) return ownNames[code] ?? []
  return [(/^[a-z]{2,3}$/.test(code) && englishNames.of(code)?.toLowerCase()) || code]
}

export function languageName(token: string): string {
  return namesOf(token)[0] ?? token
}

/** The one of `tokens`, such as `<|de|>`, that is meant by itself, by `de`, `de-CH` or `German`. */
export function findLanguage(given: string, tokens: readonly string[]): string {
  const word = codeIn(given.trim().toLowerCase())
  const [code] = word.split(/[-_]/)
  const found = tokens.find((token) => codeIn(token) === code || namesOf(token).includes(word))
  if (found !== undefined) return found
  const known = tokens.map(codeIn).sort().join(', ')
  throw badRequest(
    `The model has no language ${preview(given)}. ${known ? `It has ${known}.` : 'Its generation_config.json lists none under lang_to_id.'}`,
  )
}
