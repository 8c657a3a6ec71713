// TorchServe's config snapshots: finding the newest, inheriting its settings, and its `model_snapshot` key.
import { existsSync } from 'node:fs'
import { readdir, readFile } from 'node:fs/promises'
import { basename, isAbsolute, join } from 'node:path'
import { isRecord } from '../core/collections.js'
import { explain, ServeError } from '../core/errors.js'
import { flag, readValue } from '../core/values.js'
import type { Note } from './model-config.js'
import { listVersions, readSettings, type VersionSettings } from './models-json.js'
import { type Entry, parseLooseJson, readPropertiesFile } from './properties.js'
import { keysByName } from './server-keys.js'

/** A snapshot in TorchServe's format that nobody named. */
export interface FoundSnapshot {
  readonly path: string
  /** This server wrote it. */
  readonly isOwn: boolean
  readonly models: readonly SavedModel[]
}

interface SnapshotFile {
  readonly snapshot: FoundSnapshot
  readonly entries: readonly Entry[]
}

/** One model version in the `model_snapshot` key. */
export interface SavedModel extends VersionSettings {
  /** Its archive, in the model store. */
  readonly marName: string
  readonly isDefault: boolean
  /** The config or the command line named it. Only our own snapshots say so. */
  readonly wasNamed: boolean
}

/** The first line of a snapshot that we wrote. TorchServe copies keys into its own, but no comment. */
export const snapshotHeader = '#Written by ortserve'

export function snapshotFolderOf(env: NodeJS.ProcessEnv): string {
  return join(env.LOG_LOCATION || 'logs', 'config')
}

/** The names of the snapshots, newest first. Each starts with its local time, to the millisecond. */
export async function listSnapshots(folder: string): Promise<string[]> {
  const names = await readdir(folder).catch(() => [])
  return names
    .filter((name) => /^\d{17}-.*\.cfg$/.test(name))
    .sort()
    .reverse()
}

export async function isOwnSnapshot(path: string): Promise<boolean> {
  return (await readFile(path, 'latin1').catch(() => '')).startsWith(snapshotHeader)
}

/** The newest that can be read. TorchServe does not write them atomically. */
export async function findSnapshot(
  folder: string,
  notes: Note[],
): Promise<SnapshotFile | undefined> {
  for (const name of await listSnapshots(folder)) {
    const path = join(folder, name)
    try {
      return await readSnapshot(path)
    } catch (error) {
      notes.push({ level: 'warn', message: `Skipped the snapshot ${path}: ${explain(error)}` })
    }
  }
  return undefined
}

async function readSnapshot(path: string): Promise<SnapshotFile> {
  // With no variables: a file in the log folder must not read them.
  const entries = await readPropertiesFile(path, {})
  const entryOf = (key: string): Entry | undefined => entries.findLast((it) => it.key === key)
  const saved = parseModelSnapshot(entryOf('model_snapshot'))
  if (saved === undefined) throw new Error('It has no model_snapshot.')
  const named = (entryOf('load_models')?.value ?? '')
    .split(',')
    .map((it) => basename(it.replace(/^[^=:/]+=/, '').trim()))
  const models = saved.map((it) => ({ ...it, wasNamed: it.wasNamed || named.includes(it.marName) }))
  return { snapshot: { path, isOwn: await isOwnSnapshot(path), models }, entries }
}

/** Whether a snapshot may carry this key from one start to the next. */
export function isInheritable(key: string): boolean {
  return keysByName.has(key) && !isGuarded(key) && !keysByName.get(key)?.isPerStart
}

function isGuarded(key: string): boolean {
  const { isSecret = false, isSecurity = false } = keysByName.get(key) ?? {}
  return isSecret || isSecurity
}

/** The settings that a found snapshot adds: none beside a config file, and none that is set now. */
export function inheritSettings(
  { snapshot: { path }, entries }: SnapshotFile,
  configFile: string | undefined,
  chosen: ReadonlyMap<string, Entry>,
  notes: Note[],
): Entry[] {
  const open = entries.filter(({ key, value }) => {
    const now = chosen.get(key)
    return value !== '' && (now === undefined || (now.origin === 'default' && now.value !== value))
  })
  const taken = configFile === undefined ? open.filter((it) => isUsable(it, entries, chosen)) : []
  const keysOf = (some: readonly Entry[]): string => some.map(({ key }) => key).join(', ')
  const settings =
    configFile === undefined
      ? `Settings taken from it: ${keysOf(taken) || 'none'}`
      : `The settings come from ${configFile} alone`
  notes.push({
    level: 'info',
    message: `Found the snapshot ${path}. ${settings}. Start with --ncs to leave it alone.`,
  })
  const withheld = open.filter(({ key }) => isGuarded(key))
  if (withheld.length > 0) {
    const message = `Not taken from ${path}: ${keysOf(withheld)}. Give security settings as flags, or in a config file.`
    notes.push({ level: 'warn', message })
  }
  return taken
}

function isUsable(
  { key, value }: Entry,
  entries: readonly Entry[],
  chosen: ReadonlyMap<string, Entry>,
): boolean {
  if (!isInheritable(key)) return false
  // TorchServe fills these two in by itself, so they may only be true of where it ran.
  if (key === 'python') return !isAbsolute(value) || existsSync(value)
  if (key === 'workflow_store' && chosen.has('model_store')) {
    return !entries.some((it) => it.key === 'model_store' && it.value === value)
  }
  return keysByName.get(key)?.type.parse(value) !== undefined
}

const form = 'model_snapshot={"models": {"NAME": {"VERSION": {"marName": "NAME.mar"}}}}'
const mayBeZero = ['minWorkers', 'maxWorkers', 'maxBatchDelay']
const headKeys = ['name', 'modelCount', 'created']

/** `modelCount` is not read: people forget to raise it. */
export function parseModelSnapshot(entry: Entry | undefined): SavedModel[] | undefined {
  if (entry === undefined) return undefined
  const { origin } = entry
  const invalid = (problem: string): ServeError =>
    new ServeError('INVALID_CONFIG', `${origin}: ${problem}`, `The form is ${form}.`)
  const snapshot = parseLooseJson(entry)
  if (!isRecord(snapshot)) throw invalid('model_snapshot must be a JSON object')
  if (snapshot.models === undefined) {
    if (Object.keys(snapshot).every((key) => headKeys.includes(key))) return []
    throw invalid('model_snapshot has no "models"')
  }
  return listVersions(snapshot.models, 'model_snapshot.models', origin, form).map((it) => {
    const { name, version, path } = it
    const { marName, defaultVersion, namedAtStart } = it.fields
    if (typeof marName !== 'string' || marName.trim() === '')
      throw invalid(`${path} has no marName`)
    return {
      name,
      version,
      marName: marName.trim(),
      isDefault: readValue(flag, defaultVersion ?? false, `${path}.defaultVersion`, origin),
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
