import type { WorkflowSources } from '../core/workflow-package.js'
import { absolutePlace } from '../formats/paths.js'
import { fetchSource } from './fetch-source.js'
import { Opening, type SourceSettings } from './opening.js'
import { listStore, removeFromStore, workflowKind } from './store.js'

export function createWorkflowSources(
  settings: SourceSettings & { readonly workflowStore: string | undefined },
): WorkflowSources {
  const store =
    settings.workflowStore === undefined ? undefined : absolutePlace(settings.workflowStore)
  return {
    open(url, options) {
      const opening = new Opening(url, options, settings, workflowKind, store)
      return opening.complete(async () => {
        // A server with no workflow starts without the spec reader and its libraries.
        const { openLocalWorkflow } = await import('./local-workflow.js')
        return fetchSource(opening, { read: openLocalWorkflow })
      })
    },
    listStore: () => listStore(store, workflowKind),
    removeFromStore: (name) => removeFromStore(store, name),
  }
}
