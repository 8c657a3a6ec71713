import { ServeError } from '../core/errors.js'
import { isRecord } from '../core/records.js'
import { type Entry, parseLooseJson } from './entries.js'
import { listVersions, readSettings, type VersionSettings } from './models-json.js'
import { readValue, trueOrFalse } from './values.js'

/** One model version in the `model_snapshot` key. */
export interface SavedModel extends VersionSettings {
  /** Its archive, in the model store. */
  readonly marName: string
  readonly isDefault: boolean
  /** The config or the command line named it. Only our own snapshots say so. */
  readonly wasNamed: boolean
}

const form = 'model_snapshot={"models": {"NAME": {"VERSION": {"marName": "NAME.mar"}}}}'
const mayBeZero = ['minWorkers', 'maxWorkers', 'maxBatchDelay']
const headKeys = ['name', 'modelCount', 'created']

/** `modelCount` is not read: people forget to raise it. */
export function parseModelSnapshot(entry: Entry | undefined): SavedModel[] | undefined {
  if (entry === undefined) return undefined
  const { origin } = entry
  const refuse = (problem: string): ServeError =>
    new ServeError('INVALID_CONFIG', `${origin}: ${problem}`, `The form is ${form}.`)
  const snapshot = parseLooseJson(entry)
  if (!isRecord(snapshot)) throw refuse('model_snapshot must be a JSON object')
  if (snapshot.models === undefined) {
    if (Object.keys(snapshot).every((key) => headKeys.includes(key))) return []
    throw refuse('model_snapshot has no "models"')
  }
  return listVersions(snapshot.models, 'model_snapshot.models', origin, form).map((it) => {
    const { name, version, path } = it
    const { marName, defaultVersion, namedAtStart } = it.fields
    if (typeof marName !== 'string' || marName.trim() === '') throw refuse(`${path} has no marName`)
    return {
      name,
      version,
      marName: marName.trim(),
      isDefault: readValue(trueOrFalse, defaultVersion ?? false, `${path}.defaultVersion`, origin),
      wasNamed: namedAtStart === true,
      values: readSettings(it, origin, mayBeZero),
    }
  })
}

/** The key's value, with the fields that TorchServe needs. */
export function formatModelSnapshot(fileName: string, saved: readonly SavedModel[]): string {
  const models: Record<string, Record<string, unknown>> = Object.create(null)
  for (const { name, version, marName, isDefault, wasNamed, values } of saved) {
    const fields = { defaultVersion: isDefault, marName, ...values, runtimeType: 'python' }
    models[name] = { ...models[name], [version]: { ...fields, namedAtStart: wasNamed } }
  }
  const head = { name: fileName, modelCount: saved.length, created: Date.now() }
  return JSON.stringify({ ...head, models }, null, 2)
}
