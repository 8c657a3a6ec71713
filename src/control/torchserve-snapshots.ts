import { existsSync } from 'node:fs'
import { chmod, mkdir, mkdtemp, rename, rm } from 'node:fs/promises'
import { basename, join, resolve } from 'node:path'
import { escapeValue } from 'properties-file/escape'
import type { ServerConfig } from '../base/config/server-config.js'
import {
  formatModelSnapshot,
  isInheritable,
  isOwnSnapshot,
  listSnapshots,
  type SavedModel,
  snapshotHeader,
} from '../base/config/torchserve-snapshot.js'
import { messageOf } from '../base/core/errors.js'
import type { Logger } from '../base/core/logger.js'
import { Mutex } from '../base/core/mutex.js'
import type { ModelStatus } from '../base/core/servable.js'
import { liveVersions } from '../storage/serving-record.js'
import { writeAtomically } from '../storage/state-folder.js'
import type { ReconcilerContext } from './reconciler.js'

type Context = ReconcilerContext & { readonly config: ServerConfig; readonly logger: Logger }
type Occasion = 'startup' | 'snapshot' | 'shutdown'

const maxKept = 10

/**
 * Writes snapshots that TorchServe can start from, now and after each change, if its log folder is
 * in use. Resolves with the function that writes the last one.
 */
export async function mirrorModels(context: Context): Promise<() => Promise<void>> {
  const { config, records, logger } = context
  const { snapshotFolder: folder, model_store: store } = config
  if (folder === undefined || store === undefined) return async () => {}
  const settings = config.entries.filter((it) => it.origin !== 'default' && isInheritable(it.key))
  const mutex = new Mutex()
  /** Cached by name, since the folder may hold thousands. */
  const isOwn = new Map<string, boolean>()
  let lastModels: string | undefined
  let isFailing = false

  const write = async (occasion: Occasion): Promise<void> => {
    const models = listModels(context, store)
    if (occasion === 'snapshot' && JSON.stringify(models) === lastModels) return
    const older = await listSnapshots(folder)
    const name = `${stampAfter(older[0])}-${occasion}.cfg`
    const lines = [...settings, { key: 'model_snapshot', value: formatModelSnapshot(name, models) }]
      .map(({ key, value }) => `${key}=${escapeValue(value, true)}\n`)
      .join('')
    await publish(folder, name, `${snapshotHeader}\n${lines}`)
    lastModels = JSON.stringify(models)
    // TorchServe's own files are never pruned, nor is the one that this server started from.
    let kept = 1
    for (const old of older) {
      const path = resolve(folder, old)
      if (!isOwn.has(old)) isOwn.set(old, await isOwnSnapshot(path))
      if (!isOwn.get(old) || path === resolve(config.file ?? '') || ++kept <= maxKept) continue
      await rm(path, { force: true })
      isOwn.delete(old)
    }
  }
  // A failure is only logged: the state that counts is in `state_dir`.
  const writeOrWarn = async (occasion: Occasion): Promise<void> => {
    try {
      await mutex.run(() => write(occasion))
      isFailing = false
    } catch (error) {
      const fix = 'Set LOG_LOCATION to a writable folder, or start with --ncs.'
      if (!isFailing)
        logger.warn(`Cannot write a snapshot to ${folder}: ${messageOf(error)}. ${fix}`)
      isFailing = true
    }
  }

  const onChange = () => writeOrWarn('snapshot')
  records.listeners.add(onChange)
  await writeOrWarn('startup')
  return () => {
    records.listeners.delete(onChange)
    return writeOrWarn('shutdown')
  }
}

function listModels({ registry, records }: Context, store: string): SavedModel[] {
  const statuses = registry
    .defaults()
    .flatMap(({ name }) => registry.versionsOf(name).map((servable) => servable.status()))
    // TorchServe gives up at the first archive that it cannot open.
    .sort((one, other) => Number(other.isPython) - Number(one.isPython))
  return statuses.flatMap((status) => {
    const { name, version, minWorkers, maxWorkers, batchSize, settings } = status
    const marName = nameInStore(status, store)
    const live = liveVersions(records.get({ kind: 'model', name }))
    const record = live.find((it) => it.version === version)
    if (marName === undefined || record === undefined) return []
    return {
      name,
      version,
      marName,
      isDefault: registry.get(name, undefined).version === version,
      wasNamed: record.origin === 'config' || record.origin === 'earlier-config',
      values: {
        minWorkers,
        maxWorkers,
        batchSize,
        maxBatchDelay: toJavaInt(status.maxBatchDelayMs),
        responseTimeout: toJavaInt(settings.responseTimeoutSec),
        startupTimeout: toJavaInt(settings.startupTimeoutSec),
      },
    }
  })
}

/** TorchServe does not start from a snapshot that names anything outside its store. */
function nameInStore(
  { url, storedAs, loadedAtStartup }: ModelStatus,
  store: string,
): string | undefined {
  if (storedAs !== undefined) return storedAs
  const name = basename(url)
  const path = resolve(url.replace(/^file:\/\//, ''))
  // The API, like TorchServe's, goes by the last segment of a path.
  const isByName = name === url || (!loadedAtStartup && !url.includes('://'))
  const meansStore = isByName || path === resolve(store, name)
  return meansStore && existsSync(join(store, name)) ? name : undefined
}

function toJavaInt(value: number): number {
  return Math.min(Math.ceil(value), 2 ** 31 - 1)
}

/** TorchServe takes any file in the folder for a snapshot, so the draft is in a folder below. */
async function publish(folder: string, name: string, text: string): Promise<void> {
  await mkdir(folder, { recursive: true })
  const drafts = await mkdtemp(join(folder, '.draft-'))
  try {
    const draft = join(drafts, name)
    await writeAtomically(draft, text)
    await chmod(draft, 0o644)
    await rename(draft, join(folder, name))
  } finally {
    await rm(drafts, { recursive: true, force: true })
  }
}

/** The local time, unless the newest file is ahead of it, as after a change of time zone. */
function stampAfter(newest = '0'): string {
  const now = new Date()
  const local = new Date(now.getTime() - now.getTimezoneOffset() * 60_000)
  const stamp = BigInt(local.toISOString().replace(/\D/g, ''))
  const next = BigInt(newest.slice(0, 17)) + 1n
  return String(stamp > next ? stamp : next)
}
