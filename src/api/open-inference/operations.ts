// The Open Inference Protocol's operations besides inference, for HTTP and gRPC.

import { badRequest, ServeError } from '../../base/core/errors.js'
import { ignored } from '../../base/core/values.js'
import { readFields } from '../../base/formats/fields.js'
import { ownPackage } from '../../base/system/package.js'
import type { Listing } from '../../serving/catalog.js'
import type { ApiContext } from '../routing.js'
import { configOf, type ModelConfig, metadataOf, statisticsOf } from './model-documents.js'

export const serverMetadata = {
  name: 'ortserve',
  version: ownPackage.version,
  extensions: [
    'binary_tensor_data',
    'classification',
    'model_configuration',
    'model_repository',
    'statistics',
  ],
}

/** An empty version is the default one. */
export class OpenInferenceOperations {
  constructor(private readonly context: ApiContext) {}

  has(name = '', version?: string): boolean {
    const { catalog } = this.context
    if (!catalog.has(name)) return false
    const names = catalog.versionsOf(name).map((it) => it.version ?? '1')
    return !version || names.includes(version) || names.includes(`${version}.0`)
  }

  find(name = '', version?: string): Listing {
    return this.context.catalog.find(name, version || undefined)
  }

  metadata(name = '', version?: string): object {
    return metadataOf(this.find(name, version), this.context.catalog.versionsOf(name))
  }

  config(name = '', version?: string): ModelConfig {
    return configOf(this.find(name, version))
  }

  /** With no name, of every model. With no version, of every version. */
  statistics(name?: string, version?: string): object {
    const { catalog, metrics } = this.context
    let listings: Listing[]
    if (version) listings = [this.find(name, version)]
    else listings = name ? catalog.versionsOf(name) : this.#all()
    return {
      model_stats: listings.flatMap((listing) => {
        const usage = metrics.usageOf(listing.target)
        return usage === undefined ? [] : statisticsOf(listing, usage)
      }),
    }
  }

  async index(onlyReady: boolean): Promise<object[]> {
    const unloaded = onlyReady ? [] : await this.context.repository.unloadedNames()
    const loaded = this.#all().filter(({ isReady }) => isReady || !onlyReady)
    return [
      ...loaded.map(({ target, version, isReady, servable }) => {
        const reason = servable.unavailableCause ?? ''
        const state = isReady ? 'READY' : reason ? 'UNAVAILABLE' : 'LOADING'
        return { name: target.name, version, state, reason }
      }),
      ...unloaded.map((name) => ({ name, state: 'UNAVAILABLE', reason: 'unloaded' })),
    ]
  }

  async load(name = '', parameters: object = {}): Promise<void> {
    if (Object.keys(parameters).some((key) => key === 'config' || key.startsWith('file:'))) {
      const advice = 'Put them in the model store, and load the model by its name alone.'
      throw badRequest('A config or model files cannot be uploaded', advice)
    }
    readFields('"parameters"', parameters, {})
    await this.context.repository.load(name)
  }

  unload(name = '', parameters: object = {}): Promise<void> {
    // Only an ensemble has dependents.
    readFields('"parameters"', parameters, { unload_dependents: ignored })
    return this.context.repository.unload(name)
  }

  #all(): Listing[] {
    const { catalog } = this.context
    return catalog.list().flatMap(({ target }) => catalog.versionsOf(target.name))
  }
}

/** With tokens off, whoever reaches the inference port must not get to manage the models. */
export function rejectOnPublicPort(): never {
  throw new ServeError(
    'FORBIDDEN',
    'Models cannot be loaded or unloaded on this port, because other machines can reach it and tokens are off',
    'Make the same call over HTTP on the management port, or turn tokens on.',
  )
}
