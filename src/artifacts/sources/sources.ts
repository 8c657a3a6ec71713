import type { FileSources, ModelSources } from '../../base/core/model-package.js'
import type { WorkflowSources } from '../../base/core/workflow-package.js'
import { absolutePlace } from '../../base/formats/paths.js'
import { downloadFrom, fetchSource, type SourceReader } from './fetch-source.js'
import { isBareModel, openLocal } from './local-model.js'
import { locate, unsupportedScheme } from './locate.js'
import { type FoundModel, Opening, type SourceSettings } from './opening.js'
import { stageIfNeeded } from './staging.js'
import { listStore, modelKind, removeFromStore, type SourceKind, workflowKind } from './store.js'

const modelReader: SourceReader<FoundModel> = {
  read: openLocal,
  isBare: isBareModel,
  async readHub(reference, opening) {
    const { openHubModel } = await import('./hub/hub-source.js')
    return openHubModel(reference, opening)
  },
}

export function createModelSources(
  settings: SourceSettings & { readonly modelStore: string | undefined },
): ModelSources {
  const store = settings.modelStore === undefined ? undefined : absolutePlace(settings.modelStore)
  return {
    open(url, options) {
      const { onProgress = settings.onProgress } = options
      const opening = new Opening(url, options, { ...settings, onProgress }, modelKind, store)
      return opening.complete(async () => {
        const found = await fetchSource(opening, modelReader)
        const { companions, ...model } = await stageIfNeeded(found, opening)
        return model
      })
    },
    listStore: () => listStore(store, modelKind),
    removeFromStore: (name) => removeFromStore(store, name),
  }
}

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

const fileKind: SourceKind = {
  ...modelKind,
  otherSchemes: ['s3'],
  notFound: (url) => `File not found at: ${url}`,
}

export function createFileSources(settings: SourceSettings): FileSources {
  return (url, signal) => {
    const opening = new Opening(url, { namedBy: 'api', signal }, settings, fileKind, undefined)
    return opening.complete(async () => {
      const location = await locate(url, opening)
      if (location.kind === 'hub') throw unsupportedScheme('hf', opening)
      return { path: 'path' in location ? location.path : await downloadFrom(location, opening) }
    })
  }
}
