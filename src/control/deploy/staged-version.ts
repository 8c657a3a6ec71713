import { unlessAborted } from '../../base/core/clock.js'
import type { SettingsChange } from '../../base/core/model-settings.js'
import type { ModelVersion } from '../../base/core/servable.js'
import type { RegistryEntry } from '../../serving/registry.js'
import type { LoadRequest } from '../prepare.js'
import type { Registrar, Staged } from '../registrar.js'
import type { Deployment } from './record.js'

/** Only a model is staged here, so its entry holds one. */
type StagedModel = Omit<Staged, 'entry'> & { readonly entry: RegistryEntry<ModelVersion> }

/** The version that a deployment tests. It is staged, and no request can reach it. */
export class StagedVersion {
  #staged: StagedModel | undefined

  constructor(
    private readonly deployment: Deployment,
    private readonly registrar: Registrar,
    private readonly signal: AbortSignal,
  ) {}

  /** For the stored archive. */
  get request(): LoadRequest {
    const { name, version, archive } = this.deployment
    const deployed = { version, sha256: archive?.sha256 }
    return { url: archive?.url ?? '', name, deployed, registration: {}, startsWorkers: true }
  }

  /** The stored archive, warm and with its settings. It is loaded again after a restart. */
  async loaded(): Promise<StagedModel> {
    return this.#staged ?? this.#load(this.request, this.deployment.change)
  }

  async servable(): Promise<ModelVersion> {
    return (await this.loaded()).entry.servable
  }

  /** Loads the archive or a folder for a while, in a process, so that a crash costs only that. */
  async inProcess<Result>(
    folder: string | undefined,
    work: (servable: ModelVersion) => Promise<Result>,
    recordsInputsIn?: string,
  ): Promise<Result> {
    const place = folder && { url: folder, deployed: { version: this.deployment.version } }
    const saved = { isolation: 'process', minWorkers: 1, maxWorkers: 1 } as const
    await this.unload()
    try {
      const { entry } = await this.#load(
        { ...this.request, ...place, saved, recordsInputsIn },
        undefined,
      )
      return await work(entry.servable)
    } finally {
      await this.unload()
    }
  }

  /** Does nothing once it is live. A run that it has not finished is not waited for. */
  async unload(): Promise<void> {
    const staged = this.#staged
    this.#staged = undefined
    if (staged !== undefined) await this.registrar.drop(staged, false)
  }

  async #load(request: LoadRequest, settings: SettingsChange | undefined): Promise<StagedModel> {
    const { signal } = this
    const options = { isHidden: true, mayReplace: this.deployment.isPromoting, settings }
    const staged = await this.registrar.stage('model', { ...request, signal }, options)
    this.#staged = staged as StagedModel
    await unlessAborted(staged.warm, signal).catch(async (error: unknown) => {
      await this.unload()
      throw error
    })
    return staged as StagedModel
  }
}
