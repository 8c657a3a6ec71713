import { basename } from 'node:path'
import { ServeError } from '../core/errors.js'
import type { ModelSources } from '../core/model-package.js'
import type { Catalog } from './catalog.js'
import type { ManagementOptions, ManagementService } from './management-service.js'
import { reload } from './reload.js'

/** The model store as Triton's repository: each entry is loaded and unloaded by its bare name. */
export class RepositoryService {
  constructor(
    private readonly store: Pick<ModelSources, 'listStore'>,
    private readonly catalog: Catalog,
    private readonly management: ManagementService,
    private readonly options: ManagementOptions,
  ) {}

  async unloadedNames(): Promise<string[]> {
    const { management } = this
    const versions = management.list().flatMap(({ name }) => management.describe(name, 'all'))
    const inUse = new Set(versions.map(({ url }) => basename(url)))
    const entries = (await this.store.listStore()).filter((entry) => !inUse.has(entry))
    return [...new Set(entries.map(nameOf))].filter((name) => !this.catalog.has(name))
  }

  /** Reads the entry anew if it is loaded. Resolves once it answers. */
  async load(name: string): Promise<void> {
    this.management.requireModelApi()
    const loaded = this.management.list().find((model) => model.name === name)
    const entries = await this.store.listStore()
    const url =
      entries.find((entry) => entry === basename(loaded?.url ?? '')) ??
      entries.find((entry) => nameOf(entry) === name)
    if (url !== undefined) return reload(name, url, this.options)
    throw new ServeError(
      'MODEL_NOT_FOUND',
      `The model store has no model named ${name}`,
      'Put its folder or archive in the folder that --model-store names.',
    )
  }

  /** Every version. As in Triton, it is no error if there is none. */
  async unload(name: string): Promise<void> {
    const { catalog, management } = this
    management.requireModelApi()
    if (!catalog.has(name)) return
    const { target, version: usual } = catalog.find(name)
    if (target.kind === 'workflow') {
      const detail = 'Unregister it with DELETE /workflows/NAME on the management port.'
      throw new ServeError('CONFLICT', `${name} is a workflow`, detail)
    }
    const others = management.describe(name, 'all').filter(({ version }) => version !== usual)
    await Promise.all(others.map(({ version }) => management.unregister(name, version)))
    await management.unregister(name, usual)
  }
}

function nameOf(entry: string): string {
  return entry.replace(/\.(mar|onnx|tar\.gz|tgz)$/i, '')
}
