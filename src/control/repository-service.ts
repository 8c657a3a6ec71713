import { basename } from 'node:path'
import { ServeError } from '../base/core/errors.js'
import type { ModelSources } from '../base/core/model-package.js'
import type { Catalog } from '../serving/catalog.js'
import { listedVersions, withoutVersions } from './edits.js'
import { type ManagementService, modelNamed } from './management-service.js'
import type { Registrar, Staged, StageOptions } from './registrar.js'

export interface RepositoryOptions extends Pick<StageOptions, 'reserve'> {
  readonly store: Pick<ModelSources, 'listStore'>
  readonly catalog: Catalog
  readonly management: ManagementService
  readonly registrar: Registrar
  /** Whether SageMaker may load from there. */
  isAllowed(path: string): boolean
}

/** Loads and unloads by a bare name: Triton's calls on the model store, and SageMaker's on any path. */
export class RepositoryService {
  constructor(private readonly options: RepositoryOptions) {}

  async unloadedNames(): Promise<string[]> {
    const { management, store, catalog } = this.options
    const versions = management.list().flatMap(({ name }) => management.describe(name, 'all'))
    const inUse = new Set(versions.map(({ url }) => basename(url)))
    const entries = (await store.listStore()).filter((entry) => !inUse.has(entry))
    return [...new Set(entries.map(nameOf))].filter((name) => !catalog.has(name))
  }

  /** Reads the entry anew if it is loaded. Resolves once it serves. */
  async load(name: string): Promise<void> {
    const { management, store } = this.options
    management.requireModelApi()
    const loaded = management.list().find((model) => model.name === name)
    const entries = await store.listStore()
    const url =
      entries.find((entry) => entry === basename(loaded?.url ?? '')) ??
      entries.find((entry) => nameOf(entry) === name)
    if (url !== undefined) return this.#replace(name, url)
    throw new ServeError(
      'MODEL_NOT_FOUND',
      `The model store has no model named ${name}`,
      'Put its folder or archive in the folder that --model-store names.',
    )
  }

  /** Every version. As in Triton, it is no error if there is none. */
  async unload(name: string): Promise<void> {
    const { catalog, management } = this.options
    management.requireModelApi()
    if (catalog.has(name) && catalog.find(name).target.kind === 'workflow') {
      const detail = 'Unregister it with DELETE /workflows/NAME on the management port.'
      throw new ServeError('CONFLICT', `${name} is a workflow`, detail)
    }
    await management.unregister(name, { all: true })
  }

  /** For a client that has more models than fit, and unloads some when it is told to. */
  async loadIfRoom(name: string, url: string): Promise<void> {
    const { isAllowed, catalog, management, reserve } = this.options
    if (!isAllowed(url)) {
      const message = `Given URL ${url} does not match any allowed URL(s)`
      const detail = 'Add a file:// pattern for it to allowed_urls.'
      throw new ServeError('MODEL_NOT_FOUND', message, detail)
    }
    if (catalog.has(name)) throw new ServeError('CONFLICT', `Model ${name} is already loaded`)
    const { live } = await management.register({ name, url }, { reserve })
    await live
  }

  /** Once all are warm, they take the place of every version of the name. If one fails, nothing changes. */
  async #replace(name: string, url: string): Promise<void> {
    const { registrar, management } = this.options
    const request = { name, registration: {}, startsWorkers: true, loadsOtherVersions: true }
    const stage = (from: string): Promise<Staged> =>
      registrar.stage('model', { ...request, url: from }, { isHidden: true, mayReplace: true })
    const first = await stage(url)
    const all = [first]
    try {
      for (const other of first.plan?.files.otherVersions ?? []) all.push(await stage(other))
      await Promise.all(all.map(({ warm }) => warm))
      const ids = all.map(({ id }) => id)
      await registrar.commit(modelNamed(name), ids, (record) => {
        const listed = listedVersions(record).map(({ version }) => version)
        const old = listed.filter((version) => !all.some((it) => it.version === version))
        const switched = { ...record, defaultVersion: first.version }
        management.requireRemovable(switched, old)
        return withoutVersions(switched, old)
      })
    } finally {
      await Promise.all(all.map((it) => registrar.drop(it)))
    }
  }
}

function nameOf(entry: string): string {
  return entry.replace(/\.(mar|onnx|tar\.gz|tgz)$/i, '')
}
