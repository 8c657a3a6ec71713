// The words that tell a T5 model what to translate into.

import { badRequest } from '../../src/base/core/errors.js'
import { type Fields, preview, text } from '../../src/base/formats/fields.js'
import { readTasks, type Suggestion, suggestionIn } from '../shared/generation/generation-config.js'

export interface Direction extends Suggestion {
  readonly source: string
  readonly target: string
  readonly prefix: string
}

export const wishSchema = { source_language: text, target_language: text }
export type Wish = Fields<typeof wishSchema>

const englishNames = new Intl.DisplayNames('en', { type: 'language', fallback: 'none' })

/** The `translation_xx_to_yy` tasks of config.json, in its order. */
export function readDirections(modelDir: string): Direction[] {
  return readTasks(modelDir).flatMap(([name, { prefix, ...keys }]) => {
    const [, source, target] = /^translation_(.+)_to_(.+)$/.exec(name) ?? []
    if (source === undefined || target === undefined) return []
    const suggestion = suggestionIn(`config.json's task ${name}`, keys)
    return { source, target, prefix: typeof prefix === 'string' ? prefix : '', ...suggestion }
  })
}

/** With no wish it is the first, as in transformers. Throws if the model has no such direction. */
export function directionFor(directions: readonly Direction[], wish: Wish): Direction | undefined {
  const { source_language, target_language } = wish
  const found = directions.find(
    ({ source, target }) => names(source_language, source) && names(target_language, target),
  )
  if (found !== undefined || (source_language ?? target_language) === undefined) return found
  const from = source_language === undefined ? '' : ` from ${preview(source_language)}`
  const to = target_language === undefined ? '' : ` to ${preview(target_language)}`
  const known = directions.map(({ source, target }) => `${source} to ${target}`).join(', ')
  const fix = known
    ? `It has ${known}.`
    : 'It names no languages: leave them out, or give the handler setting "prefix".'
  throw badRequest(`The model's config.json has no translation${from}${to}. ${fix}`)
}

/** By its code, with or without a region, or by its English name. */
function names(given: string | undefined, code: string): boolean {
  if (given === undefined) return true
  const word = given.trim().toLowerCase()
  const name = /^[a-z]{2,3}$/.test(code) ? englishNames.of(code) : undefined
  return [word, word.split(/[-_]/)[0]].includes(code.toLowerCase()) || word === name?.toLowerCase()
}
