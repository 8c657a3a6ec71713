import type { ServerConfig } from '../base/config/server-config.js'
import { pause, settlesWithin, unlessAborted } from '../base/core/clock.js'
import type { Target } from '../base/core/inference.js'
import type { Logger } from '../base/core/logger.js'
import type { ModelSources } from '../base/core/model-package.js'
import type { WorkflowSources } from '../base/core/workflow-package.js'
import type { Cluster } from '../storage/cluster.js'
import {
  type Kind,
  keyOf,
  liveVersions,
  type ServingRecord,
  titleOf,
  type VersionRecord,
} from '../storage/serving-record.js'
import type { Snapshot } from '../storage/snapshot/snapshot.js'
import { alreadyRegistered } from './edits.js'
import type { ControlContext } from './registrar.js'
import { isTransient } from './serving-records.js'
import {
  cannotServe,
  expandEntries,
  idOf,
  listStartupModels,
  type Opened,
  openRequest,
  type StartupExtras,
  type StartupRequest,
  startListOf,
  unusedFlags,
  wasUnregistered,
} from './start-list.js'
import { takeOver } from './takeover.js'

interface Job {
  readonly id: string
  readonly target: Target
  readonly finishedAt: number | undefined
}

/** How long the start waits for what may hang: a stored version's files, or a load that has never worked. */
const maxWaitMs = 5000
const jobPollMs = 200

export interface BootOptions extends ControlContext {
  readonly config: ServerConfig
  readonly extras: StartupExtras
  readonly modelSources: ModelSources
  readonly workflowSources: WorkflowSources
  readonly snapshot: Snapshot
  readonly cluster?: Cluster | undefined
  readonly jobs: { unfinished(): Promise<readonly Job[]>; get(id: string): Promise<Job> }
  readonly logger: Logger
}

/**
 * Applies the config to the records, and has the reconciler load them. Resolves once everything has
 * its name. `warm` settles once all have been attempts, and rejects if one that the config names has failed.
 */
export async function boot(options: BootOptions): Promise<{ warm: Promise<unknown> }> {
  const { config, extras, modelSources, workflowSources, logger, clock } = options
  const { records, reconciler, registrar, marks, snapshot } = options
  const { load_models: models = [], load_workflows: workflows = [] } = config
  // What the config alone asks for is not stored, and is the operator's to take out.
  const stored = snapshot.all
    .flatMap(({ versions }) => versions)
    .filter((it) => it.origin !== 'config' || it.changes.length > 0)
  marks.read(stored.map(({ id }) => id))
  await start('model', models, await listStartupModels(config, extras, modelSources), options)
  await start('workflow', workflows, await expandEntries(workflows, workflowSources), options)
  // So that the next start can tell what the operator has edited since this one.
  if (!records.isShared) await snapshot.replace((all) => all.map((it) => records.get(it)))
  const loads = [...reconciler.all('model'), ...reconciler.all('workflow')]
  const attempts = loads.map(async (load) => {
    const { named, version } = load
    if (version.state === 'staged') return
    const error = await load.firstAttempt
    // The ports are open, so a call may have unregistered it meanwhile.
    if (error !== undefined && load.gone) return
    if (error !== undefined && version.origin === 'config') throw error
    if (error !== undefined || version.origin === 'config') return
    const why = version.state === 'live' ? '' : ', only to finish its jobs'
    logger.info(`Restored ${titleOf(named, version.version)}${why}.`)
  })
  const resumed = Promise.allSettled(loads.map(({ version }) => registrar.pending(version.id)))
  const warm = Promise.all([...attempts, settlesWithin(clock, maxWaitMs, resumed)])
  warm.catch(() => {})
  return { warm }
}

async function start(
  kind: Kind,
  entries: readonly string[],
  requests: StartupRequest[],
  options: BootOptions,
): Promise<void> {
  const { records, preparer, reconciler, logger, signal } = options
  const unused: Opened[] = []
  try {
    for (const request of requests) {
      await openRequest(
        request,
        requests,
        unused,
        (it) => preparer.prepare(kind, it),
        logger,
      ).catch((error: unknown) => {
        if (!wasUnregistered(request, records.all(kind))) throw cannotServe(request, error)
      })
    }
    const error = unusedFlags(unused)
    if (error !== undefined) throw error
    signal.throwIfAborted()
    if (kind === 'model') await takeOver(unused, options)
    records.setStartList(kind, startListOf(entries, requests, unused))
    const loaded = new Set<string>()
    for (const opened of [...unused]) {
      const { request, prepared } = opened
      const { name, version } = prepared
      const record = records.get({ kind, name })
      const own = record.versions.find(({ id }) => id === idOf(request, version))
      const live = liveVersions(record).find((it) => it.version === version)
      preparer.startupRequests.set(idOf(request, version), request)
      if (live === undefined)
        logger.info(
          `The API has unregistered ${titleOf(record, version)}, so it is not loaded. Register it again, or start with --ncs.`,
        )
      if (own?.state !== 'live') continue
      if (loaded.has(titleOf(record, version)))
        throw alreadyRegistered(record, version, 'Two entries name it.')
      loaded.add(titleOf(record, version))
      if (own !== live) continue
      if (record.versions.some((it) => it !== own && it.state === 'live' && it.version === version))
        logger.info(
          `Did not restore ${titleOf(record, version)} as the API has it, since one is named at start.`,
        )
      unused.splice(unused.indexOf(opened), 1)
      reconciler.load(record, own, prepared)
    }
  } finally {
    await Promise.all(unused.map(({ prepared }) => prepared.discard()))
  }
  for (const record of records.all(kind)) {
    for (const version of record.versions) await resumeUnfinished(record, version, options)
    reconciler.reconcile(record)
  }
  const prepared = Promise.all(reconciler.all(kind).map((it) => it.prepared))
  await unlessAborted(settlesWithin(options.clock, maxWaitMs, prepared), signal)
}

/** What an earlier server was in the middle of. */
async function resumeUnfinished(
  record: ServingRecord,
  version: VersionRecord,
  options: BootOptions,
): Promise<void> {
  const { reconciler, registrar, jobs, marks, cluster } = options
  const { state, staging, id } = version
  // On a replica, only the mark tells its own from another's.
  if (staging !== undefined && (cluster === undefined ? state === 'staged' : marks.isSuspect(id))) {
    if (staging.isAsync && cluster === undefined) registrar.resume(record, version)
    else await reconciler.unload(record, id)
  } else if (state === 'draining') {
    const unfinished = await jobs.unfinished().catch(() => undefined)
    // While the database is away, it is left to another start.
    if (unfinished === undefined) return
    const own = unfinished.filter(
      ({ target: it }) =>
        keyOf(it) === keyOf(record) && (it.version ?? version.version) === version.version,
    )
    if (own.length > 0)
      reconciler.load(record, version).keptUntil = untilFinished(own, options).catch(() => {})
    else await reconciler.unload(record, id)
  }
}

async function untilFinished(
  own: readonly Job[],
  { jobs, clock, signal }: BootOptions,
): Promise<void> {
  for (const job of own) {
    const read = (): Promise<Job | undefined> =>
      jobs.get(job.id).catch((error: unknown) => (isTransient(error) ? job : undefined))
    for (let now = await read(); now && now.finishedAt === undefined; now = await read())
      await pause(clock, jobPollMs, signal)
  }
}
