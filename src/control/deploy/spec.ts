// A deployment's YAML.

import { existsSync } from 'node:fs'
import { isAbsolute, resolve } from 'node:path'
import { pathToFileURL } from 'node:url'
import { isVersion } from '../../artifacts/archive/manifest.js'
import { isModelKey, modelKeys } from '../../base/core/model-settings.js'
import {
  duration,
  flag,
  listOf,
  numberFrom,
  oneOf,
  trimmedText,
  type ValueType,
  wholeNumber,
} from '../../base/core/values.js'
import {
  described,
  optional,
  type Reader,
  readDocument,
  required,
  section,
  switchable,
} from '../../base/formats/document.js'
import type { YamlValue } from '../../base/formats/yaml-value.js'
import { builtInHandlerNames } from '../../base/system/built-in-handlers.js'
import { ruleKeys } from '../../serving/traffic/request-bodies.js'

/** A URL, or the examples themselves. */
export type ExampleSource = string | readonly unknown[]

const segment: ValueType<string> = {
  expected: 'text of 1 to 200 characters, with no slash',
  schema: { type: 'string' },
  parse: (raw) => (typeof raw === 'string' && isVersion(raw.trim()) ? raw.trim() : undefined),
}
const seconds = duration('seconds', { zero: true })
const milliseconds = duration('milliseconds')
const count = wholeNumber(1, 1_000_000)
const clients = wholeNumber(1, 1024)
const percent: ValueType<number> = {
  expected: 'a percentage from 0 to 100',
  schema: { type: 'number', minimum: 0, maximum: 100 },
  parse: (raw) =>
    numberFrom(0, 100).parse(typeof raw === 'string' ? raw.replace(/\s*%$/, '') : raw),
}

const mode = oneOf('int8', 'int4', 'fp16')
const defaultTolerance = { int8: 0.25, int4: 0.4, fp16: 0.02 }
const quantizeKeys = section({ mode: required(mode), tolerance: optional(numberFrom(0)) })

const quantize = switchable(
  described({ anyOf: [mode.schema ?? {}, quantizeKeys.schema ?? {}] }, (given) => {
    const asked = given.entries()
      ? quantizeKeys(given)
      : { mode: required(mode)(given), tolerance: undefined }
    return { mode: asked.mode, tolerance: asked.tolerance ?? defaultTolerance[asked.mode] }
  }),
  false,
)

const stress = section({
  requests: optional(count, 100),
  concurrency: optional(clients, 4),
  maxFailures: optional(wholeNumber(0), 0),
  maxP99Ms: optional(milliseconds),
})

const profile = section({
  concurrency: optional(listOf(clients), [1, 2, 4, 8, 16, 32]),
  requests: optional(count, 200),
  seconds: optional(duration('seconds'), 1),
  latencyBudgetMs: optional(milliseconds),
  batchSizes: optional(listOf(modelKeys.batchSize), [1, 8, 32]),
  workers: optional(listOf(clients)),
  apply: optional(flag, false),
})

const canary: Reader<readonly number[]> = (given) => {
  const isOff = given.data === false || (Array.isArray(given.data) && given.data.length === 0)
  return isOff ? [] : optional(listOf(percent), [5, 25, 100])(given)
}

const rollout = section({
  shadow: described(percent.schema, (given) =>
    typeof given.data === 'boolean' ? 100 * Number(given.data) : optional(percent, 100)(given),
  ),
  canary: described(listOf(percent).schema, canary),
  requests: optional(count, 50),
  minSeconds: optional(seconds, 0),
  maxSeconds: optional(seconds, 30),
  requireTraffic: optional(flag, false),
  maxErrorRate: optional(numberFrom(0, 1), 0.01),
  maxLatencyRatio: optional(numberFrom(1), 1.5),
  maxP90Ms: optional(milliseconds),
  percent: optional(percent, 100),
  tearDownPreviousAfter: optional(seconds),
})

const modelConfig: Reader<Readonly<Record<string, unknown>> | undefined> = (given) => {
  if (given.data === undefined) return undefined
  const entries = given.entries()
  if (entries === undefined)
    throw given.error('must be a map', 'It takes the keys of model-config.yaml.')
  for (const [key, value] of entries) if (isModelKey(key)) optional<unknown>(modelKeys[key])(value)
  return Object.fromEntries(entries.map(([key, { data }]) => [key, data]))
}

/** Paths become URLs, so that `allowed_urls` holds for them. A relative one starts at `base`. */
function keysFrom(base: string | undefined) {
  const isUrl = (place: string): boolean => /^[a-z][a-z\d+.-]+:\/\//i.test(place)
  const urlOf = (place: string): string | undefined => {
    if (isUrl(place)) return place
    return base !== undefined || isAbsolute(place)
      ? pathToFileURL(resolve(base ?? '', place)).href
      : undefined
  }
  const place: ValueType<string> = {
    expected: base === undefined ? 'a URL or an absolute path' : 'a URL or a path',
    schema: { type: 'string' },
    parse: (raw) => (typeof raw === 'string' && raw.trim() !== '' ? urlOf(raw.trim()) : undefined),
  }
  const examples: ValueType<ExampleSource> = {
    expected: `${place.expected}, or a list of inputs`,
    schema: { anyOf: [{ type: 'string' }, { type: 'array', items: {} }] },
    parse: (raw) => (Array.isArray(raw) && raw.length > 0 ? raw : place.parse(raw)),
  }
  /** What is no file may be a name: of an entry of the model store, or of a handler. */
  const fileOrName = (given: string): string =>
    (existsSync(resolve(base ?? '', given)) || isAbsolute(given) ? urlOf(given) : undefined) ??
    given
  const readHandler: Reader<string | undefined> = (given) => {
    const name = optional(trimmedText)(given) || undefined
    return name === undefined || builtInHandlerNames.includes(name) ? name : fileOrName(name)
  }
  const score = section({
    data: required(examples),
    scorer: optional(trimmedText),
    scoreKey: optional(trimmedText),
    min: optional(numberFrom()),
    standardErrors: optional(numberFrom(0), 2),
    concurrency: optional(clients, 8),
  })
  return section({
    name: required(segment),
    version: optional(segment),
    source: described(
      trimmedText.schema,
      (given) =>
        fileOrName(
          required({ ...trimmedText, parse: (raw) => trimmedText.parse(raw) || undefined })(given),
        ),
      true,
    ),
    handler: described(trimmedText.schema, readHandler),
    extraFiles: optional(listOf(place), []),
    config: described({ type: 'object' }, modelConfig),
    samples: optional(examples),
    quantize,
    store: optional(place),
    stress: switchable(stress, true),
    profile: switchable(profile, true),
    score: switchable(score, false),
    rollout,
    traffic: section(ruleKeys),
  })
}

export const specSchema = keysFrom(undefined).schema ?? {}

export type Spec = ReturnType<ReturnType<typeof keysFrom>>

export function readSpec(
  bytes: Uint8Array,
  fileName: string,
  base: string | undefined,
): Promise<Spec> {
  return readDocument(bytes, fileName, (given) => {
    const spec = keysFrom(base)(given)
    for (const [key, value] of spec.samples === undefined ? (given.entries() ?? []) : []) {
      if (['quantize', 'stress', 'profile'].includes(key) && value.data)
        throw value.error('needs samples', 'Add "samples: FILE", or a list of inputs.')
    }
    for (const [key, value] of given.entries() ?? [])
      if (['config', 'samples', 'score'].includes(key)) requireEveryDigit(value)
    return spec
  })
}

/** A spec is kept as JSON, whose numbers are doubles. */
function requireEveryDigit(given: YamlValue): void {
  const children = given.entries()?.map(([, value]) => value) ?? given.items()
  for (const child of children ?? []) requireEveryDigit(child)
  if (children !== undefined) return
  const { data, text } = given
  if (typeof data !== 'number' || !/^[+-]?\d+$/.test(text)) return
  if (!Number.isSafeInteger(data))
    throw given.error('would lose digits', 'Put it in quotes, or in a file.')
}
