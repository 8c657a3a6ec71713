import type { ModelSources } from '../core/model-package.js'
import { absolutePlace } from '../formats/paths.js'
import { fetchSource, type SourceReader } from './fetch-source.js'
import { isBareModel, openLocal } from './local-model.js'
import { type FoundModel, Opening, type SourceSettings } from './opening.js'
import { stageIfNeeded } from './staging.js'
import { listStore, modelKind, removeFromStore } from './store.js'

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
      const opening = new Opening(
        url,
        options,
        { ...settings, onProgress: options.onProgress ?? settings.onProgress },
        modelKind,
        store,
      )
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
