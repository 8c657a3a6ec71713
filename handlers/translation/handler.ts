// Plain text in, its translation out. A T5 model takes the languages from a prefix to the text.
import { badRequest } from '../../src/base/core/errors.js'
import { text } from '../../src/base/core/values.js'
import type { Fields } from '../../src/base/formats/fields.js'
import { preview } from '../../src/base/formats/messages.js'
import { generatorOf } from '../shared/generation/generator.js'
import { defaultsIn, type ModelDefaults, readTasks } from '../shared/generation/model-config.js'
import type { Parameters } from '../shared/generation/parameters.js'
import { textsIn } from '../shared/generation/request.js'
import { encodeText } from '../shared/generation/token-budget.js'

interface Direction extends ModelDefaults {
  readonly source: string
  readonly target: string
  readonly prefix: string
}

const languageSchema = { source_language: text, target_language: text }
const schema = { ...languageSchema, prefix: text }
type Languages = Fields<typeof languageSchema>

export default generatorOf(schema, async (context, settings, model) => {
  const directions = readDirections(context.modelDir)
  const defaultDirection =
    settings.prefix === undefined ? directionFor(directions, settings) : undefined
  const defaultPrefix = settings.prefix ?? defaultDirection?.prefix ?? ''

  function directionOf(requested: Parameters & Languages) {
    const namesLanguage = (requested.source_language ?? requested.target_language) !== undefined
    return namesLanguage
      ? directionFor(directions, { ...settings, ...requested })
      : defaultDirection
  }

  return {
    settings: {
      prefix: defaultPrefix,
      directions: directions.map((it) => `${it.source} to ${it.target}`),
    },
    requestSchema: languageSchema,
    task: {
      notApplied: directions.flatMap(({ notApplied }) => notApplied),
      defaultsFor: (requested) => directionOf(requested)?.fileDefaults ?? {},
    },
    async encode(request, _parameters, budget) {
      const prefix = directionOf(request.parameters)?.prefix ?? defaultPrefix
      const prompts = textsIn(request).map((given) => {
        const source = model.vocabulary.asPlainText(given.trim())
        return source === '' ? [] : encodeText(prefix + source, budget, model)
      })
      return {
        prompts: await Promise.all(prompts),
        isList: Array.isArray(request.input),
        isContinued: false,
      }
    },
  }
})

const englishNames = new Intl.DisplayNames('en', { type: 'language', fallback: 'none' })

/** The `translation_xx_to_yy` tasks of config.json, in its order. */
function readDirections(modelDir: string): Direction[] {
  return readTasks(modelDir).flatMap(([name, { prefix, ...keys }]) => {
    const [, source, target] = /^translation_(.+)_to_(.+)$/.exec(name) ?? []
    if (source === undefined || target === undefined) return []
    const modelDefaults = defaultsIn(`config.json's task ${name}`, keys)
    return { source, target, prefix: typeof prefix === 'string' ? prefix : '', ...modelDefaults }
  })
}

/** With no languages given it is the first, as in transformers. Throws if the model has no such direction. */
function directionFor(
  directions: readonly Direction[],
  languages: Languages,
): Direction | undefined {
  const { source_language, target_language } = languages
  const found = directions.find(
    ({ source, target }) => isNameOf(source_language, source) && isNameOf(target_language, target),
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
function isNameOf(given: string | undefined, code: string): boolean {
  if (given === undefined) return true
  const word = given.trim().toLowerCase()
  const name = /^[a-z]{2,3}$/.test(code) ? englishNames.of(code) : undefined
  return [word, word.split(/[-_]/)[0]].includes(code.toLowerCase()) || word === name?.toLowerCase()
}
