// The cache of the Hugging Face Hub's files, and of the graphs that are made from models.

import { randomUUID } from 'node:crypto'
import { mkdir, open, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import { isRecord } from '../../../base/core/collections.js'
import { messageOf, ServeError, systemCodeOf } from '../../../base/core/errors.js'
import { isFolder, orNoRoom, statIfPresent } from '../../../base/system/files.js'
import { commitPattern, type HubFile, type Snapshot } from './hub-api.js'
import { expandPath, userCacheFolder } from './hub-environment.js'
import type { HubReference } from './hub-source.js'

const layoutVersion = 'v1'
/** Of a revision's record. The first had no number, and was written once fewer files were there. */
const recordFormat = 2
/** A running download writes far more often than this. */
const abandonedAfterMs = 60 * 60 * 1000

export interface CachedSnapshot extends Snapshot {
  readonly format?: number
  /** The hub denied access to the base model that it takes its pooling from. Unset if it was not asked. */
  readonly lacksPooling?: boolean | undefined
}

/** Whether every file that today's handlers read was fetched with it. */
export function isComplete(snapshot: CachedSnapshot): boolean {
  return (snapshot.format ?? 1) >= recordFormat
}

/**
 * Hub files on disk. Every file appears whole, by a rename, and a commit's files never change, so
 * several servers can share the cache without locks.
 */
export class HubCache {
  readonly #root: string

  constructor(env: NodeJS.ProcessEnv) {
    this.#root = env.HF_HOME
      ? resolve(expandPath(env.HF_HOME, env), 'ortserve', layoutVersion)
      : resolve(userCacheFolder(env), 'ortserve', 'hub', layoutVersion)
  }

  folderOf({ repo, commit }: Snapshot): string {
    return join(this.#root, 'models', repo, commit)
  }

  /** The snapshot that this reference was last served from. A damaged record counts as none. */
  async readRecord(reference: HubReference): Promise<CachedSnapshot | undefined> {
    const record: unknown = await readFile(this.#recordPath(reference), 'utf8')
      .then(JSON.parse)
      .catch(() => undefined)
    return isSnapshot(record) ? record : undefined
  }

  /** Call this once the model's files are all in place. A source may then name the commit too. */
  async writeRecord(reference: HubReference, snapshot: CachedSnapshot): Promise<void> {
    const text = JSON.stringify({ ...snapshot, format: recordFormat })
    for (const revision of new Set([reference.revision, snapshot.commit])) {
      const path = this.#recordPath({ ...reference, revision })
      await this.put(path, (partial) => writeFile(partial, text))
    }
  }

  async holds(path: string, { size }: HubFile): Promise<boolean> {
    const stats = await statIfPresent(path)
    return stats !== undefined && stats.size === (size ?? stats.size)
  }

  /** Lets `write` fill a temporary file, which then becomes `path`. */
  put(path: string, write: (partial: string) => Promise<void>): Promise<void> {
    return this.#place(path, basename(path), 'partial', async (partial) => {
      await write(partial)
      const file = await open(partial, 'r+')
      await file.datasync().finally(() => file.close())
    })
  }

  /** A folder of files that are made from a model. Unless it is there, `fill` makes them. */
  async folder(
    kind: 'graphs' | 'quantized',
    digest: string,
    fill: (partial: string) => Promise<void>,
  ): Promise<string> {
    const path = join(this.#root, kind, digest.slice(0, 32))
    if (await isFolder(path)) return path
    await this.#place(path, "the model's ONNX graph", 'partial-folders', async (partial) => {
      await mkdir(partial)
      await fill(partial)
    })
    return path
  }

  async #place(
    path: string,
    what: string,
    partialsName: string,
    write: (partial: string) => Promise<void>,
  ): Promise<void> {
    const partials = join(this.#root, partialsName)
    const partial = join(partials, randomUUID())
    try {
      await mkdir(partials, { recursive: true })
      await removeAbandoned(partials)
      await write(partial)
      await mkdir(dirname(path), { recursive: true })
      await rename(partial, path)
    } catch (error) {
      await rm(partial, { recursive: true, force: true }).catch(() => {})
      // Another server has made the same folder meanwhile.
      if (systemCodeOf(error) === 'ENOTEMPTY') return
      const cause = orNoRoom(error, what, { folder: this.#root, setting: 'HF_HOME' })
      if (cause instanceof ServeError || systemCodeOf(cause) === undefined) throw cause
      throw new ServeError(
        'INTERNAL',
        `Cannot write to the hub cache in ${this.#root}`,
        `${messageOf(error)}. Set HF_HOME to a folder that the server can write to.`,
      )
    }
  }

  #recordPath({ repo, revision, file }: HubReference): string {
    const name = encodeURIComponent(file === undefined ? revision : `${revision}:${file}`)
    return join(this.#root, 'models', repo, 'revisions', `${name}.json`)
  }
}

/** A server that is killed in mid-download leaves its partial file. */
async function removeAbandoned(folder: string): Promise<void> {
  for (const name of await readdir(folder)) {
    const stats = await statIfPresent(join(folder, name))
    if (stats && Date.now() - stats.mtimeMs > abandonedAfterMs) {
      await rm(join(folder, name), { recursive: true, force: true })
    }
  }
}

function isSnapshot(value: unknown): value is Snapshot {
  return (
    isRecord(value) &&
    typeof value.repo === 'string' &&
    commitPattern.test(String(value.commit)) &&
    Array.isArray(value.files) &&
    value.files.every((file) => isRecord(file) && typeof file.path === 'string')
  )
}
