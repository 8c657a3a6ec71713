import { chmod, mkdir, mkdtemp, rename, rm } from 'node:fs/promises'
import { join, resolve } from 'node:path'
import { escapeValue } from 'properties-file/escape'
import type { Entry } from '../../base/config/properties.js'
import {
  formatModelSnapshot,
  isOwnSnapshot,
  listSnapshots,
  ownMark,
  type SavedModel,
} from '../../base/config/torchserve-snapshot.js'
import { messageOf } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import { Mutex } from '../../base/core/mutex.js'
import { writeAtomically } from '../state-folder.js'

export interface TorchServeSnapshotOptions {
  readonly folder: string
  /** With no secrets. */
  readonly settings: readonly Entry[]
  /** The config file, which may be one of these, and is then never pruned. */
  readonly inUse: string | undefined
  listModels(): readonly SavedModel[]
  readonly logger: Logger
}

type Occasion = 'startup' | 'snapshot' | 'shutdown'

const mostKept = 10

/** Writes snapshots that TorchServe can start from, and prunes ours. TorchServe's own are left. */
export class TorchServeSnapshots {
  readonly #writes = new Mutex()
  #lastModels: string | undefined
  #isFailing = false
  /** By name, since the folder may hold thousands. */
  readonly #isOwn = new Map<string, boolean>()

  constructor(private readonly options: TorchServeSnapshotOptions) {}

  /** Never rejects: the state that counts is in `state_dir`. */
  write(occasion: Occasion): Promise<void> {
    const { folder, logger } = this.options
    return this.#writes.run(async () => {
      try {
        await this.#write(occasion)
        this.#isFailing = false
      } catch (error) {
        const fix = 'Set LOG_LOCATION to a writable folder, or start with --ncs.'
        if (!this.#isFailing)
          logger.warn(`Cannot write a snapshot to ${folder}: ${messageOf(error)}. ${fix}`)
        this.#isFailing = true
      }
    })
  }

  async #write(occasion: Occasion): Promise<void> {
    const { folder, settings, listModels } = this.options
    const models = listModels()
    if (occasion === 'snapshot' && JSON.stringify(models) === this.#lastModels) return
    const older = await listSnapshots(folder)
    const name = `${stampAfter(older[0])}-${occasion}.cfg`
    const lines = [...settings, { key: 'model_snapshot', value: formatModelSnapshot(name, models) }]
      .map(({ key, value }) => `${key}=${escapeValue(value, true)}\n`)
      .join('')
    await publish(folder, name, `${ownMark}\n${lines}`)
    this.#lastModels = JSON.stringify(models)
    await this.#prune(older)
  }

  async #prune(older: readonly string[]): Promise<void> {
    const { folder, inUse } = this.options
    let kept = 1
    for (const name of older) {
      const path = resolve(folder, name)
      if (!this.#isOwn.has(name)) this.#isOwn.set(name, await isOwnSnapshot(path))
      if (!this.#isOwn.get(name) || path === resolve(inUse ?? '') || ++kept <= mostKept) continue
      await rm(path, { force: true })
      this.#isOwn.delete(name)
    }
  }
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
