import type { ServerConfig } from '../config/server-config.js'
import { explain, ServeError } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { Candidate } from '../core/servable.js'
import type { WorkflowSources } from '../core/workflow-package.js'
import type { Snapshot } from '../state/snapshot.js'
import type { ManagementService } from './management-service.js'
import { cannotServe, expandEntries } from './startup.js'
import { takeOver } from './takeover.js'
import type { WorkflowService } from './workflow-service.js'

export interface BootOptions {
  readonly models: readonly Candidate[]
  /** The entries of `load_workflows`. */
  readonly workflowEntries: readonly string[]
  readonly workflowSources: WorkflowSources
  readonly snapshot: Snapshot
  readonly config: Pick<ServerConfig, 'foundSnapshot'>
  readonly management: ManagementService
  readonly workflows: WorkflowService
  readonly logger: Logger
  readonly signal: AbortSignal
}

/**
 * Gives everything its name: first what the operator named, which must load, and then what the
 * snapshot holds, which never displaces it. `warm` settles once they have all loaded.
 * `finishDrains` unregisters again what came back only for its jobs, once those have been resumed.
 */
export async function boot(
  options: BootOptions,
): Promise<{ warm: Promise<unknown>; finishDrains(): void }> {
  const { snapshot, management, workflows, logger, signal } = options
  const loads: Promise<void>[] = []
  const drains: (() => Promise<void>)[] = []
  const expect = (load: Promise<void>): void => {
    loads.push(load)
    load.catch(() => {})
  }
  const restore = async (
    what: string,
    start: () => Promise<{ ready: Promise<void> }>,
    drain: (() => Promise<void>) | undefined,
  ): Promise<void> => {
    const warn = (error: unknown): void => {
      if (signal.aborted) return
      const isNamedAtStart = error instanceof ServeError && error.code === 'CONFLICT'
      const cause = isNamedAtStart
        ? 'its name is taken by one that was named at start.'
        : explain(error)
      logger.warn(`Did not restore ${what} from ${snapshot.path}: ${cause}`)
    }
    const announce = (): void => {
      logger.info(
        `Restored ${what} from ${snapshot.path}${drain ? ', only to finish its jobs' : ''}.`,
      )
      if (drain !== undefined) drains.push(drain)
    }
    await start().then(({ ready }) => expect(ready.then(announce, warn)), warn)
  }

  for (const candidate of options.models) expect(management.admit(candidate).ready)
  await takeOver(snapshot, options.config.foundSnapshot, options.models, logger)
  for (const record of snapshot.models) {
    const { name, version, isDraining } = record
    const drain = isDraining ? () => management.remove(name, version) : undefined
    await restore(`model ${name} ${version}`, () => management.restore(record), drain)
  }
  for (const order of await expandEntries(options.workflowEntries, options.workflowSources)) {
    const { ready } = await workflows.loadAtStart(order).catch((error: unknown) => {
      throw cannotServe(order, error)
    })
    expect(ready)
  }
  for (const record of snapshot.workflows) {
    const drain = record.isDraining ? () => workflows.remove(record.name) : undefined
    await restore(`workflow ${record.name}`, () => workflows.restore(record), drain)
  }
  const warm = Promise.all(loads)
  warm.catch(() => {})
  const finishDrains = (): void => {
    // Workflows first, since they may share the models.
    for (const drain of drains.toReversed())
      drain().catch((error: unknown) => logger.warn(explain(error)))
  }
  return { warm, finishDrains }
}
