import { readFile } from 'node:fs/promises'
import { type ModelValues, modelKeys } from '../config/model-keys.js'
import { messageOf, ServeError, systemCodeOf } from '../core/errors.js'
import type { SettingsChange } from '../core/model-settings.js'
import { isRecord } from '../core/records.js'
import { decodeText } from '../formats/text.js'

/** A register call, as it was made. */
interface Registration {
  readonly name: string
  url: string
  storedAs: string | undefined
  /** It has been unregistered, but had accepted work left. */
  isDraining?: boolean
  readonly registration: ModelValues
}

export interface Deployed {
  readonly version: string
  readonly sha256?: string | undefined
}

export interface ModelRecord extends Registration {
  readonly deployed?: Deployed | undefined
  readonly version: string
  readonly handler: string | undefined
  /** It was loaded by Triton's repository call. */
  readonly startsWorkers?: boolean | undefined
  /** What scale calls have changed since. */
  change: SettingsChange
  /** Set if it was made the default: the versions of its name that were named at start then. */
  defaultOver?: readonly string[] | undefined
  /** Its settings in the snapshot of TorchServe's that it came from. */
  readonly saved?: ModelValues | undefined
  /** An earlier start named it, so it stays only until a start names others. */
  readonly wasNamed?: boolean | undefined
}

export interface WorkflowRecord extends Registration {
  /** By node. */
  readonly changes: [node: string, change: SettingsChange][]
}

export interface Contents {
  models: ModelRecord[]
  workflows: WorkflowRecord[]
  /** The newest of TorchServe's snapshots whose models have been taken in. */
  takenOver?: string | undefined
}

const format = 1

export function formatSnapshot(contents: Contents): string {
  return `${JSON.stringify({ format, ...contents }, null, 2)}\n`
}

/** Undefined if there is no such file. A damaged one is refused, and left as it is. */
export async function readSnapshot(path: string): Promise<Contents | undefined> {
  const refuse = (cause: string): ServeError =>
    new ServeError(
      'INVALID_CONFIG',
      `Cannot restore from ${path}`,
      `${cause}. Mend or move the file, or start with --ncs to leave it alone.`,
    )
  let parsed: unknown
  try {
    parsed = JSON.parse(decodeText(await readFile(path)))
  } catch (error) {
    if (systemCodeOf(error) === 'ENOENT' || systemCodeOf(error) === 'ENOTDIR') return undefined
    if (!(error instanceof SyntaxError)) throw refuse(messageOf(error))
    // The parser's own message quotes the file, which can hold a URL's credentials.
    throw refuse(`It is not valid JSON${/ at position \d+/.exec(error.message)?.[0] ?? ''}`)
  }
  const {
    format: written,
    models,
    workflows,
    takenOver,
  }: Record<string, unknown> = isRecord(parsed) ? parsed : {}
  if (typeof written !== 'number') throw refuse('It has no format number')
  if (written > format) throw refuse('A newer version of ortserve wrote it')
  if (!Array.isArray(models) || !Array.isArray(workflows)) {
    throw refuse('It is not a list of models and workflows')
  }
  const [badModel, badWorkflow] = [
    models.findIndex((it) => !isModel(it)),
    workflows.findIndex((it) => !isWorkflow(it)),
  ]
  if (badModel !== -1) throw refuse(`Entry ${badModel + 1} of "models" is damaged`)
  if (badWorkflow !== -1) throw refuse(`Entry ${badWorkflow + 1} of "workflows" is damaged`)
  return { models, workflows, takenOver: typeof takenOver === 'string' ? takenOver : undefined }
}

const isText = (value: unknown): boolean => typeof value === 'string'
const isAbsentOr = (value: unknown, check: (value: unknown) => boolean): boolean =>
  value === undefined || check(value)

function hasValues(values: Readonly<Record<string, unknown>>): boolean {
  return Object.entries(modelKeys).every(([key, type]) =>
    isAbsentOr(values[key], (value) => type.parse(value) === value),
  )
}

function isChange(change: unknown): boolean {
  if (!isRecord(change)) return false
  const { workers = { minWorkers: 0, maxWorkers: 0 }, batchSize } = change
  const times = {
    maxBatchDelay: change.maxBatchDelayMs,
    responseTimeout: change.responseTimeoutSec,
  }
  return (
    isRecord(workers) &&
    hasValues({ ...workers, ...times, batchSize }) &&
    Number(workers.minWorkers) <= Number(workers.maxWorkers)
  )
}

function isRegistration(item: unknown): item is Record<string, unknown> {
  return (
    isRecord(item) &&
    [item.name, item.url].every(isText) &&
    isAbsentOr(item.storedAs, isText) &&
    isRecord(item.registration) &&
    hasValues(item.registration)
  )
}

function isModel(item: unknown): boolean {
  return (
    isRegistration(item) &&
    isText(item.version) &&
    isAbsentOr(item.handler, isText) &&
    isAbsentOr(item.deployed, (it) => isRecord(it) && isText(it.version)) &&
    isAbsentOr(item.defaultOver, Array.isArray) &&
    isAbsentOr(item.saved, (saved) => isRecord(saved) && hasValues(saved)) &&
    isChange(item.change)
  )
}

function isWorkflow(item: unknown): boolean {
  return (
    isRegistration(item) &&
    Array.isArray(item.changes) &&
    item.changes.every((pair) => Array.isArray(pair) && isText(pair[0]) && isChange(pair[1]))
  )
}
