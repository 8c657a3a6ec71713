import { explain, ServeError } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { Candidate } from '../core/servable.js'
import type { WorkflowSources } from '../core/workflow-package.js'
import type { Snapshot } from '../state/snapshot.js'
import type { ManagementService } from './management-service.js'
import { cannotServe, expandEntries } from './startup.js'
import type { WorkflowService } from './workflow-service.js'

export interface BootOptions {
  readonly models: readonly Candidate[]
  /** The entries of `load_workflows`. */
  readonly workflowEntries: readonly string[]
  readonly workflowSources: WorkflowSources
  readonly snapshot: Snapshot
  readonly management: ManagementService
  readonly workflows: WorkflowService
  readonly logger: Logger
  readonly signal: AbortSignal
}

/**
 * Gives everything its name: first what the operator named, which must load, and then what the
 * snapshot holds, which never displaces it. `warm` settles once they have all loaded.
 */
export async function boot(options: BootOptions): Promise<{ warm: Promise<unknown> }> {
  const { snapshot, management, workflows, logger, signal } = options
  const loads: Promise<void>[] = []
  const expect = (load: Promise<void>): void => {
    loads.push(load)
    load.catch(() => {})
  }
  const restore = async (
    what: string,
    start: () => Promise<{ ready: Promise<void> }>,
  ): Promise<void> => {
    const warn = (error: unknown): void => {
      if (signal.aborted) return
      const isNamedAtStart = error instanceof ServeError && error.code === 'CONFLICT'
      const cause = isNamedAtStart
        ? 'its name is taken by one that was named at start.'
        : explain(error)
      logger.warn(`Did not restore ${what} from ${snapshot.path}: ${cause}`)
    }
    const announce = (): void => logger.info(`Restored ${what} from ${snapshot.path}.`)
    await start().then(({ ready }) => expect(ready.then(announce, warn)), warn)
  }

  for (const candidate of options.models) expect(management.admit(candidate).ready)
  for (const record of snapshot.models) {
    const what = `model ${record.name} ${record.version}${record.isDefault ? ' as the default' : ''}`
    await restore(what, () => management.restore(record))
  }
  for (const order of await expandEntries(options.workflowEntries, options.workflowSources)) {
    const { ready } = await workflows.loadAtStart(order).catch((error: unknown) => {
      throw cannotServe(order, error)
    })
    expect(ready)
  }
  for (const record of snapshot.workflows)
    await restore(`workflow ${record.name}`, () => workflows.restore(record))
  const warm = Promise.all(loads)
  warm.catch(() => {})
  return { warm }
}
