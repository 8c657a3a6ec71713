import { readFile } from 'node:fs/promises'
import { basename } from 'node:path'
import { messageOf, rethrowAs, ServeError } from '../core/errors.js'
import { isRecord } from '../core/records.js'
import { didYouMean } from '../formats/suggest.js'
import { decodeSource } from '../formats/text.js'
import { parseYaml } from '../formats/yaml.js'
import { isModelKey, type ModelValues, modelKeys } from './model-keys.js'
import { type Note, readValue, type ValueType } from './values.js'

export interface ModelConfig {
  readonly values: ModelValues
  /** The whole file. */
  readonly document: Readonly<Record<string, unknown>>
  readonly notes: readonly Note[]
}

/** Each with the value that asks for what the server does anyway. */
const unsupportedKeys: Readonly<Record<string, unknown>> = {
  parallelLevel: 0,
  parallelType: '',
  torchrun: null,
}

/** TorchServe's handlers read these. */
export const handlerKeys = ['handler', 'pt2']

const knownKeys = [...Object.keys(modelKeys), ...Object.keys(unsupportedKeys), ...handlerKeys]

export async function readModelConfig(path: string | undefined): Promise<ModelConfig> {
  if (path === undefined) return { values: {}, document: {}, notes: [] }
  const bytes = await readFile(path).catch(
    rethrowAs('INVALID_CONFIG', `Cannot read ${basename(path)}`),
  )
  const { document, originOf } = await parseYamlMap(decodeSource(bytes), basename(path))
  const values: Record<string, unknown> = {}
  const notes: Note[] = []
  for (const [key, raw] of Object.entries(document)) {
    const origin = originOf(key)
    if (!isModelKey(key)) {
      notes.push(...noteOnOtherKey(key, raw, origin))
    } else if (raw === null) {
      notes.push({ level: 'warn', message: `${origin}: ${key} is blank, so it sets nothing.` })
    } else {
      const type: ValueType<unknown> = modelKeys[key]
      values[key] = readValue(type, raw, key, origin)
    }
  }
  return { values, document, notes }
}

/** A handler of the user's may have keys of its own. A built-in one reads only its section. */
export async function refuseOtherKeys({ document }: ModelConfig, path: string): Promise<void> {
  const { anything, ignored, readFields } = await import('../formats/fields.js')
  const schema = Object.fromEntries(
    knownKeys.map((key) => [key, key === 'handler' || isModelKey(key) ? anything : ignored]),
  )
  try {
    readFields(basename(path), document, schema)
  } catch (error) {
    const place = 'The settings of a built-in handler go below "handler:", indented.'
    throw new ServeError('INVALID_CONFIG', messageOf(error), place)
  }
}

function noteOnOtherKey(key: string, raw: unknown, origin: string): Note[] {
  if (handlerKeys.includes(key)) return []
  if (Object.hasOwn(unsupportedKeys, key)) {
    if (raw === unsupportedKeys[key]) return []
    const message = `${origin}: ${key} has no effect in this version: a worker is one process, with at most one GPU.`
    return [{ level: 'warn', message }]
  }
  const hint = didYouMean(key, knownKeys)
  const message = `${origin}: ${key} is not a server setting; only the handler sees it.${hint}`
  return [{ level: hint === '' ? 'info' : 'warn', message }]
}

async function parseYamlMap(source: string, fileName: string) {
  const { isMap, isScalar } = await import('yaml')
  const refuse = (origin: string, detail: string): ServeError =>
    new ServeError('INVALID_CONFIG', `${origin}: not a valid model config`, detail)

  const { tree, at } = await parseYaml(source, fileName, refuse)
  let document: unknown
  try {
    document = tree.toJS() ?? {}
  } catch (error) {
    throw refuse(fileName, `${messageOf(error)}.`)
  }
  if (!isRecord(document)) {
    throw refuse(fileName, 'Write one "key: value" on each line, with a space after the colon.')
  }
  const keys = isMap(tree.contents) ? tree.contents.items.map((pair) => pair.key) : []
  const originOf = (key: string): string =>
    at(keys.find((node) => isScalar(node) && String(node.value) === key)?.range?.[0])
  return { document, originOf }
}
