import { rm } from 'node:fs/promises'
import { basename, resolve } from 'node:path'
import { isFolder, isInside } from '../archive/paths.js'
import { messageOf, ServeError } from '../core/errors.js'
import type { ModelPackage, ModelSources, OpenOptions } from '../core/model-package.js'
import { isBareModel, openLocal } from './local-model.js'
import { type Location, locate } from './locate.js'
import { type FoundModel, Opening, type SourceSettings } from './opening.js'
import { stageIfNeeded } from './staging.js'
import { keepInStore, listStore, requireFreeName } from './store.js'

export function createModelSources(options: SourceSettings): ModelSources {
  const modelStore = options.modelStore === undefined ? undefined : resolve(options.modelStore)
  const settings = { ...options, modelStore }
  return {
    open: (url, openOptions) => open(url, openOptions, settings),
    listStore: () => listStore(modelStore),
  }
}

async function open(
  url: string,
  options: OpenOptions,
  settings: SourceSettings,
): Promise<ModelPackage> {
  const opening = new Opening(url, options, settings)
  try {
    options.signal?.throwIfAborted()
    const found = await fetchModel(await locate(url, opening), opening)
    const { dataFiles, isBare, ...model } = await stageIfNeeded(found, opening)
    options.signal?.throwIfAborted()
    return { ...model, url, release: (how) => opening.release(how?.keepDownload ?? false) }
  } catch (error) {
    await opening.release(false)
    if (options.signal?.aborted) {
      throw new ServeError('CANCELLED', `Opening ${opening.shownUrl} was cancelled`)
    }
    if (error instanceof ServeError) throw error
    throw new ServeError('INTERNAL', `Cannot open ${opening.shownUrl}`, messageOf(error))
  }
}

/** Remote sources are imported on first use, so that a local model starts without undici. */
async function fetchModel(location: Location, opening: Opening): Promise<FoundModel> {
  const { modelStore } = opening.settings
  const store = opening.options.namedBy === 'api' ? modelStore : undefined
  switch (location.kind) {
    case 'path':
      return openLocal(location.path, opening)
    case 'file-url': {
      const { path } = location
      const staysPut = store === undefined || isInside(store, path) || (await isFolder(path))
      return staysPut ? openLocal(path, opening) : openAndKeep(path, store, opening)
    }
    case 'web': {
      const { downloadModel, fileNameOf } = await import('./web-source.js')
      const name = fileNameOf(location.url)
      if (store !== undefined && !/\.onnx$/i.test(name)) await requireFreeName(store, name)
      const path = await downloadModel(location.url, opening)
      const model = await (store ? openAndKeep(path, store, opening) : openLocal(path, opening))
      // What has been unpacked need not take up the disk twice.
      if (!model.isBare) await rm(path)
      return model
    }
    case 'hub': {
      const { openHubModel } = await import('./hub/hub-source.js')
      return openHubModel(location.reference, opening)
    }
  }
}

/** As in TorchServe, an archive that the API fetched stays in the store while it is registered. */
async function openAndKeep(path: string, store: string, opening: Opening): Promise<FoundModel> {
  if (await isBareModel(path)) return openLocal(path, opening)
  await requireFreeName(store, basename(path))
  const model = await openLocal(path, opening)
  await keepInStore(path, store, basename(path), opening)
  return model
}
