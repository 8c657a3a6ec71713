// `serve --watch`: has the reconciler load a version again when its files are saved.
import { stat } from 'node:fs/promises'
import { relative } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { pause } from '../base/core/clock.js'
import { explain, ServeError } from '../base/core/errors.js'
import type { Logger } from '../base/core/logger.js'
import { isInside } from '../base/formats/paths.js'
import type { WatchSettings } from '../serving/models/source-files.js'
import { liveVersions } from '../storage/serving-record.js'
import { describeServable, type LoadedVersion } from './loaded-version.js'
import type { Load } from './reconciler.js'
import type { ControlContext } from './registrar.js'
import { findWatchedFiles, type ListFiles } from './watched-files.js'

interface WatchContext extends ControlContext {
  readonly logger: Logger
  readonly watch: WatchSettings
}

/** A save counts once two scans in a row agree, so a burst of them is one reload. */
const scanIntervalMs = 150
/** A folder that is slow to scan is scanned less often. */
const restPerScanTime = 5
const maxShownFiles = 5

/**
 * Watches all that is live, until the server stops. Files saved after `startedAt` are loaded again.
 * It polls, since events are lost on mounted folders, and a load's hard links would raise them too.
 */
export async function watchFiles(context: WatchContext, startedAt: number): Promise<void> {
  const { reconciler, clock, signal, logger } = context
  const watchers = new WeakMap<Load, Watcher>()
  const scan = (since: number): Promise<boolean[]> =>
    Promise.all(
      [...reconciler.all('model'), ...reconciler.all('workflow')].map((load) => {
        const watcher = watchers.get(load) ?? new Watcher(load, since, context)
        watchers.set(load, watcher)
        return watcher.scan().catch((error: unknown) => {
          logger.debug(`Cannot scan the files of ${load.named.name}: ${explain(error)}`)
          return false
        })
      }),
    )
  if (!(await scan(startedAt)).includes(true))
    logger.warn(
      '--watch has nothing to watch. Name a handler file with --handler, or serve a folder that holds a handler, a model-config.yaml or a workflow. Archives and downloads are not watched.',
    )
  const follow = async (): Promise<never> => {
    for (let scanMs = 0; ; ) {
      await pause(clock, Math.max(scanIntervalMs, scanMs * restPerScanTime), signal)
      const began = clock.now()
      await scan(clock.epoch())
      scanMs = Math.min(clock.now() - began, 2 * scanMs + scanIntervalMs / restPerScanTime)
    }
  }
  // Only the stop ends it.
  follow().catch(() => {})
}

/** By path, for the files that exist. */
type Stamps = ReadonlyMap<string, { readonly id: string; readonly savedAt: number }>

/** Watches one version. */
class Watcher {
  #loaded: LoadedVersion | undefined
  #list: ListFiles = async () => []
  /** What the latest load was given, whether or not it worked. */
  #tried: Stamps = new Map()
  #scanned: Stamps = new Map()
  #reloading: AbortController | undefined
  readonly #logger: Logger

  constructor(
    private readonly load: Load,
    /** When the latest load began. */
    private since: number,
    private readonly context: WatchContext,
  ) {
    this.#logger = context.loggerFor(load.named, load.version.version)
  }

  /** Resolves with whether there are files to watch. */
  async scan(): Promise<boolean> {
    const { named, version, loaded, gone } = this.load
    const isLive = liveVersions(this.context.records.get(named)).some(({ id }) => id === version.id)
    if (!isLive || gone !== undefined || !loaded?.entry.isWarm) return false
    if (loaded !== this.#loaded) await this.#follow(loaded)
    const [before, now] = [this.#scanned, await stampsOf(await this.#list())]
    this.#scanned = now
    if (isDeepStrictEqual(now, before) && !isDeepStrictEqual(now, this.#tried)) {
      // The save may have added an import, whose file must have settled too.
      this.#scanned = await this.#findFiles(loaded)
      if (isDeepStrictEqual(now, this.#scanned)) void this.#reload(now)
    }
    return now.size > 0
  }

  /** Another load may have other files. Those that were saved while it went on count as changed. */
  async #follow(loaded: LoadedVersion): Promise<void> {
    const stamps = await this.#findFiles(loaded)
    const now = this.context.clock.epoch()
    const tried = new Map(this.#tried)
    for (const [path, stamp] of stamps)
      if (!tried.has(path) && (stamp.savedAt < this.since || stamp.savedAt > now))
        tried.set(path, stamp)
    // One that it no longer uses is no change, and one that has been deleted is.
    for (const path of (await stampsOf([...tried.keys()])).keys())
      if (!stamps.has(path)) tried.delete(path)
    this.#tried = tried
    if (this.#loaded === undefined && stamps.size > 0)
      this.#logger.info(`Watching ${listPaths([...stamps.keys()])}.`)
    this.#loaded = loaded
  }

  async #findFiles({ entry }: LoadedVersion): Promise<Stamps> {
    const { preparer, watch } = this.context
    const { extraFiles = [] } = preparer.startupRequests.get(this.load.version.id) ?? {}
    this.#list = await findWatchedFiles(entry.servable, extraFiles, watch)
    return stampsOf(await this.#list())
  }

  /** It ends one that is in progress, which is out of date and may hang. */
  async #reload(stamps: Stamps): Promise<void> {
    const { reconciler, clock, signal } = this.context
    const changed = [...new Set([...stamps.keys(), ...this.#tried.keys()])].filter(
      (path) => stamps.get(path)?.id !== this.#tried.get(path)?.id,
    )
    this.#logger.info(`Reloading, for ${listPaths(changed)}.`)
    this.#tried = stamps
    this.since = clock.epoch()
    this.#reloading?.abort()
    const own = new AbortController()
    this.#reloading = own
    const attempt = () => reconciler.reload(this.load, own.signal)
    try {
      // An editor's temporary file may have gone while the folder was being read.
      const { entry } = await attempt().catch((error: unknown) => {
        if (error instanceof ServeError && error.code === 'INTERNAL') return attempt()
        throw error
      })
      this.#logger.info(`Reloaded, ${describeServable(entry.servable)}.`)
    } catch (error) {
      if (own.signal.aborted || signal.aborted || this.load.gone) return
      this.#logger.error(`Not reloaded, so the earlier one still serves. ${explain(error)}`)
    }
  }
}

async function stampsOf(paths: readonly string[]): Promise<Stamps> {
  const entries = [...new Set(paths)].map(async (path) => {
    const stats = await stat(path).catch(() => undefined)
    if (!stats?.isFile()) return []
    // Not the change time, which each hard link moves.
    const { ino, size, mtimeMs } = stats
    return [[path, { id: `${ino} ${size} ${mtimeMs}`, savedAt: mtimeMs }] as const]
  })
  return new Map((await Promise.all(entries)).flat())
}

function listPaths(paths: readonly string[]): string {
  const shown = paths
    .slice(0, maxShownFiles)
    .map((it) => (isInside('.', it) ? relative('.', it) : it))
  const more = paths.length - shown.length
  return shown.join(', ') + (more > 0 ? ` and ${more} more` : '')
}
