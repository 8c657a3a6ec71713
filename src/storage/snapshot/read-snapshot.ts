// Reads and checks `snapshot.json`. It does without zod, which a start would otherwise have to load.
import { readFile } from 'node:fs/promises'
import { isDeepStrictEqual } from 'node:util'
import { isRecord } from '../../base/core/collections.js'
import { messageOf, ServeError, systemCodeOf } from '../../base/core/errors.js'
import { modelKeys } from '../../base/core/model-settings.js'
import { decodeText } from '../../base/formats/text-file.js'
import { type ServingRecord, versionStates } from '../serving-record.js'
import { fromSnapshot, type Snapshot1 } from './format-1.js'

export const snapshotFormat = 2

/** Undefined if there is no such file. A damaged one is rejected, and left as it is. */
export async function readSnapshot(path: string) {
  const invalid = (cause: string): ServeError =>
    new ServeError(
      'INVALID_CONFIG',
      `Cannot restore from ${path}`,
      `${cause}. Fix or move the file, or start with --ncs to leave it alone.`,
    )
  let parsed: unknown
  try {
    parsed = JSON.parse(decodeText(await readFile(path)))
  } catch (error) {
    if (systemCodeOf(error) === 'ENOENT' || systemCodeOf(error) === 'ENOTDIR') return undefined
    if (!(error instanceof SyntaxError)) throw invalid(messageOf(error))
    // The parser's own message quotes the file, which can hold a URL's credentials.
    throw invalid(`It is not valid JSON${/ at position \d+/.exec(error.message)?.[0] ?? ''}`)
  }
  const file = isRecord(parsed) ? parsed : {}
  const { format } = file
  if (typeof format !== 'number') throw invalid('It has no format number')
  if (format > snapshotFormat) throw invalid('A newer version of ortserve wrote it')
  const listIn = <Item>(key: string, check: Check): Item[] => {
    const list = file[key]
    if (!Array.isArray(list)) throw invalid(`It has no list of ${key}`)
    const damaged = list.findIndex((it) => !check(it))
    if (damaged !== -1) throw invalid(`Entry ${damaged + 1} of "${key}" is damaged`)
    return list
  }
  const records =
    format === snapshotFormat
      ? listIn<ServingRecord>('records', isServingRecord)
      : fromSnapshot({
          models: listIn<Snapshot1['models'][number]>('models', isModel1),
          workflows: listIn<Snapshot1['workflows'][number]>('workflows', isWorkflow1),
        })
  return { format, records, takenOver: isText(file.takenOver) ? file.takenOver : undefined }
}

type Check = (value: unknown) => boolean

const isText = (value: unknown): value is string => typeof value === 'string'
const optional =
  (check: Check): Check =>
  (it) =>
    it === undefined || check(it)
const listOf =
  (check: Check): Check =>
  (it) =>
    Array.isArray(it) && it.every(check)
const pairOf =
  (check: Check): Check =>
  (it) =>
    Array.isArray(it) && isText(it[0]) && check(it[1])
const oneOf =
  (choices: readonly unknown[]): Check =>
  (it) =>
    choices.includes(it)
const shape =
  (checks: Readonly<Record<string, Check>>): Check =>
  (it) =>
    isRecord(it) && Object.entries(checks).every(([key, check]) => check(it[key]))

const setting = (key: keyof typeof modelKeys): Check =>
  optional((it) => isDeepStrictEqual(modelKeys[key].parse(it), it))
const isValues = shape(
  Object.fromEntries(
    Object.keys(modelKeys).map((key) => [key, setting(key as keyof typeof modelKeys)]),
  ),
)
const isChange = shape({
  workers: optional(
    (it) => isRecord(it) && isValues(it) && Number(it.minWorkers) <= Number(it.maxWorkers),
  ),
  batchSize: setting('batchSize'),
  maxBatchDelayMs: setting('maxBatchDelay'),
  responseTimeoutSec: setting('responseTimeout'),
})
const source = {
  url: isText,
  storedAs: optional(isText),
  handler: optional(isText),
  registration: optional(isValues),
  saved: optional(isValues),
  deployed: optional(shape({ version: isText })),
}

const isServingRecord = shape({
  kind: oneOf(['model', 'workflow']),
  name: isText,
  versions: listOf(
    shape({
      id: isText,
      version: isText,
      state: oneOf(versionStates),
      source: shape(source),
      changes: listOf(
        shape({
          node: isText,
          settings: isChange,
          staged: optional(shape({ settings: isChange })),
        }),
      ),
    }),
  ),
  namedFirst: optional(listOf(isText)),
  traffic: optional(
    shape({
      weights: listOf(pairOf(Number.isFinite)),
      retired: listOf(shape({ version: isText })),
    }),
  ),
})
const isModel1 = shape({
  ...source,
  name: isText,
  version: isText,
  change: isChange,
  defaultOver: optional(listOf(isText)),
})
const isWorkflow1 = shape({ ...source, name: isText, changes: listOf(pairOf(isChange)) })
