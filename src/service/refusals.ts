import { errorFrom, ServeError, wrongMethod } from '../core/errors.js'
import type { Servable } from '../core/servable.js'
import type { WorkflowRegistry } from '../registry/workflow-registry.js'

export function requireModelApi(isEnabled: boolean): void {
  if (isEnabled) return
  const detail = 'Registering and unregistering are off. Start the server with --enable-model-api.'
  throw errorFrom({ ...wrongMethod, detail })
}

export function cleanupTimedOut(name: string): ServeError {
  return new ServeError(
    'CLEANUP_TIMEOUT',
    `Timed out while cleaning resources: ${name}`,
    'It takes no more requests, and will be unloaded once those it accepted are answered.',
  )
}

/** Throws if a workflow needs this version, or its name if it `isLast`. */
export function requireUnshared(
  workflows: WorkflowRegistry,
  { name, version }: Servable,
  isLast: boolean,
): void {
  const user = workflows
    .list()
    .find(({ files }) =>
      files.spec.nodes.some(
        ({ source }) =>
          source.kind === 'registered' &&
          source.name === name &&
          (isLast || source.version === version),
      ),
    )
  if (user === undefined) return
  throw new ServeError(
    'CONFLICT',
    `Model ${name} is in use by workflow ${user.name}`,
    'Unregister the workflow first.',
  )
}
