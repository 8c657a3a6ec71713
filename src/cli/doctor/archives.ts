// A dry run of the start: each archive goes through the server's own steps, up to where it would
// start workers. They are unpacked one at a time, in a temporary folder. Nothing is downloaded or installed.
import { existsSync } from 'node:fs'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { basename, join, resolve } from 'node:path'
import type { ServerConfig } from '../../base/config/server-config.js'
import { systemClock } from '../../base/core/clock.js'
import { withDefined } from '../../base/core/collections.js'
import { explain, ServeError } from '../../base/core/errors.js'
import { type Logger, quietLogger } from '../../base/core/logger.js'
import type { ModelSources } from '../../base/core/model-package.js'
import type { SettingsChange } from '../../base/core/model-settings.js'
import type { PreparedModel } from '../../base/core/servable.js'
import type { NodeSpec, WorkflowPackage } from '../../base/core/workflow-package.js'
import { redactUrl } from '../../base/formats/messages.js'
import { isS3Url } from '../../base/formats/paths.js'
import type { GpuInventory } from '../../base/system/gpus.js'
import { readMachineLimits } from '../../base/system/limits.js'
import { loadRequestForNode, type WorkflowLoadRequest } from '../../control/prepare-workflow.js'
import {
  expandEntries,
  listStartupModels,
  type Opened,
  openRequest,
  type StartupExtras,
  type StartupRequest,
  unusedFlags,
  wasUnregistered,
} from '../../control/start-list.js'
import { planTakeover } from '../../control/takeover.js'
import { createServices, type Services } from '../../services.js'
import { CpuBudget } from '../../serving/scaling/cpu-budget.js'
import { type Kind, liveVersions, type ServingRecord } from '../../storage/serving-record.js'
import { Snapshot } from '../../storage/snapshot/snapshot.js'
import { StateLock } from '../../storage/state-folder.js'
import { absent, type Finding, fail, ok, type Severity, warn } from './finding.js'
import { describeModel } from './model-report.js'

export async function* checkArchives(
  config: ServerConfig,
  extras: StartupExtras,
  gpus: GpuInventory,
): AsyncGenerator<Finding> {
  const snapshotFile = resolve(config.state_dir, 'snapshot.json')
  const claim = (): Promise<never> => Promise.reject(new Error('The doctor writes nothing.'))
  let snapshot = await Snapshot.open(undefined, claim, quietLogger)
  try {
    if (!config.no_config_snapshots)
      snapshot = await Snapshot.open(snapshotFile, claim, quietLogger)
  } catch (error) {
    yield fail('state_dir', explain(error))
  }

  const folder = await mkdtemp(join(tmpdir(), 'ortserve-doctor-'))
  try {
    const dryRun = new DryRun(config, snapshot, gpus, folder)
    yield* dryRun.checkModels(extras)
    yield* dryRun.checkWorkflows()
  } finally {
    await rm(folder, { recursive: true, force: true })
  }
}

/** When an archive would load, and how bad it is if it cannot. */
interface Role {
  readonly topic: string
  readonly when: string
  readonly ifBroken: Severity
}

function rolesOf(topic: string): Record<'named' | 'restored' | 'stored', Role> {
  return {
    named: { topic, when: 'loads at start', ifBroken: fail },
    restored: { topic, when: 'is restored at start', ifBroken: warn },
    stored: { topic, when: 'waits for a register call', ifBroken: warn },
  }
}

class DryRun {
  /** The models that would be served, and so be there for workflows to share. */
  readonly #loaded: Pick<PreparedModel, 'name' | 'version'>[] = []
  /** What the server would log of the model that is being checked. */
  readonly #log: { readonly isWarning: boolean; readonly text: string }[] = []
  readonly #logger: Logger = {
    ...quietLogger,
    info: (text: unknown) => this.#log.push({ isWarning: false, text: String(text) }),
    warn: (text: unknown) => this.#log.push({ isWarning: true, text: String(text) }),
  }
  readonly #services: Services

  constructor(
    private readonly config: ServerConfig,
    private readonly snapshot: Snapshot,
    gpus: GpuInventory,
    folder: string,
  ) {
    this.#services = createServices({
      config: { ...config, state_dir: folder, install_py_dep_per_model: false },
      logger: { ...quietLogger, child: () => this.#logger },
      clock: systemClock,
      gpus,
      budget: new CpuBudget(readMachineLimits()),
      snapshot,
      lock: new StateLock(folder, quietLogger),
      signal: new AbortController().signal,
    })
  }

  readonly #prepareModel: Services['prepareModel'] = (request) =>
    this.#services.prepareModel({ ...request, isOnlyChecked: true })

  /** In the order of the start, and then the rest of the store. */
  async *checkModels(extras: StartupExtras): AsyncGenerator<Finding> {
    const { config, snapshot } = this
    const [{ modelSources }, prepareModel] = [this.#services, this.#prepareModel]
    const roles = rolesOf('models')
    const named = yield* this.#stillRegistered(
      'models',
      listStartupModels(config, extras, modelSources),
    )
    const opened: Opened<PreparedModel>[] = []
    for (const request of named) {
      yield await this.#checkModel(request, roles.named, async () => {
        const model = await openRequest(request, named, opened, prepareModel, this.#logger)
        return model && this.#add(model)
      })
    }
    const error = unusedFlags(opened)
    if (error !== undefined) yield fail('models', explain(error))

    const { records, logLines } = planTakeover(snapshot, config.foundSnapshot, [...this.#loaded])
    for (const text of logLines) yield ok('snapshot', text)
    const restored = restoredFrom(records, 'model')
    for (const request of restored) {
      const prepare = async (): Promise<PreparedModel> => {
        if (request.saved) this.#logger.info('Its settings in the snapshot outrank its own.')
        return this.#add(await prepareModel(request))
      }
      yield await this.#checkModel(request, roles.restored, prepare, request.change)
    }
    for (const request of await restOfStore(modelSources, config.model_store, [
      ...named,
      ...restored,
    ]))
      yield await this.#checkModel(request, roles.stored, () => prepareModel(request))
  }

  async *checkWorkflows(): AsyncGenerator<Finding> {
    const { load_workflows: entries = [], workflow_store, model_store } = this.config
    const { workflowSources } = this.#services
    const store = workflow_store ?? model_store
    const roles = rolesOf('workflows')
    const named = yield* this.#stillRegistered('workflows', expandEntries(entries, workflowSources))
    const restored = restoredFrom(this.snapshot.all, 'workflow')
    for (const request of named) yield* this.#checkWorkflow(request, roles.named, store)
    for (const request of restored) yield* this.#checkWorkflow(request, roles.restored, store)
    for (const request of await restOfStore(workflowSources, store, [...named, ...restored]))
      yield* this.#checkWorkflow(request, roles.stored, store)
  }

  async *#stillRegistered(topic: string, listing: Promise<StartupRequest[]>) {
    try {
      return (await listing).filter((request) => !wasUnregistered(request, this.snapshot.all))
    } catch (error) {
      yield fail(topic, explain(error))
      return []
    }
  }

  async #add(model: PreparedModel): Promise<PreparedModel> {
    const { name, version } = model
    if (this.#loaded.some((it) => it.name === name && it.version === version)) {
      await model.discard()
      const detail = 'Give one of the two another name, with --models NAME=FILE.'
      throw new ServeError('CONFLICT', `Another archive is ${name} ${version} already`, detail)
    }
    this.#loaded.push({ name, version })
    return model
  }

  /** `prepare` gives nothing for a model that is left out. `change` is what scale calls have done. */
  async #checkModel(
    source: Place,
    { topic, when, ifBroken }: Role,
    prepare: () => Promise<PreparedModel | undefined>,
    change: SettingsChange = {},
  ): Promise<Finding> {
    const url = redactUrl(source.url)
    if (isRemote(source, this.config.model_store))
      return absent(topic, `${url} is fetched at start, and was not checked.`)
    this.#log.length = 0
    let model: PreparedModel | undefined
    try {
      model = await prepare()
      const logged = this.#log.map(({ text }) => text)
      if (model === undefined) return warn(topic, logged.join(' '))
      const settings = withDefined(model.plan.settings, change)
      const { runtime, canRun, details } = await describeModel(
        { ...model.plan, settings },
        this.config,
      )
      // With no worker to start, nothing fails until one is asked for.
      const isIdle = 'minWorkers' in settings.workers && settings.workers.minWorkers === 0
      const hasWarning = this.#log.some(({ isWarning }) => isWarning)
      const severity = canRun ? (hasWarning ? warn : ok) : isIdle ? warn : ifBroken
      const outcome = canRun ? when : `${when}, but cannot run yet`
      const text = `${url}: ${model.name} ${model.version} ${outcome}. ${runtime}`
      return severity(topic, text, [...details, ...logged])
    } catch (error) {
      return ifBroken(topic, `${url} cannot load: ${explain(error)}`)
    } finally {
      await model?.discard()
    }
  }

  async *#checkWorkflow(
    request: WorkflowLoadRequest,
    role: Role,
    store: string | undefined,
  ): AsyncGenerator<Finding> {
    const { topic, when, ifBroken } = role
    const [{ workflowSources }, prepareModel] = [this.#services, this.#prepareModel]
    const url = redactUrl(request.url)
    if (isRemote(request, store))
      return yield absent(topic, `${url} is fetched, and was not checked.`)
    let files: WorkflowPackage
    try {
      const namedBy = request.registration === undefined ? 'operator' : 'api'
      files = await workflowSources.open(request.url, { namedBy })
    } catch (error) {
      return yield ifBroken(topic, `${url} cannot load: ${explain(error)}`)
    }
    try {
      const name = request.name ?? files.name
      const { nodes, notes } = files.spec
      const text = `${url}: workflow ${name} ${when}. Its nodes follow.`
      yield (notes.length > 0 ? warn : ok)(topic, text, notes)
      const nodeRole = { ...role, when: 'loads with its workflow' }
      for (const node of nodes) {
        const fullName = `${name}__${node.name}`
        if (node.source.kind === 'registered')
          yield this.#checkSharedModel(fullName, node.source, role)
        else {
          const nodeRequest = loadRequestForNode(node, fullName, files, request)
          yield await this.#checkModel(nodeRequest, nodeRole, () => prepareModel(nodeRequest))
        }
      }
    } finally {
      await files.release()
    }
  }

  #checkSharedModel(
    node: string,
    { name, version }: Extract<NodeSpec['source'], { kind: 'registered' }>,
    { topic, ifBroken }: Role,
  ): Finding {
    const uses = `${node} uses the model ${name}${version === undefined ? '' : ` ${version}`}`
    return this.#loaded.some((it) => it.name === name && (version ?? it.version) === it.version)
      ? ok(topic, `${uses}.`)
      : ifBroken(topic, `${uses}, which does not load at start. Add it to load_models.`)
  }
}

interface Place {
  readonly url: string
  readonly inWorkflow?: { readonly folder: string } | undefined
}

/** Opening it would download it. */
function isRemote({ url, inWorkflow }: Place, store: string | undefined): boolean {
  if (url.includes('://')) return !/^file:/i.test(url)
  return isS3Url(store ?? '') && !existsSync(resolve(inWorkflow?.folder ?? '', url))
}

/** What a start restores. The API's download is named as a file of the store, so that it is neither fetched nor deleted. */
function restoredFrom(records: readonly ServingRecord[], kind: Kind) {
  return records.flatMap((record) =>
    (record.kind === kind ? liveVersions(record) : [])
      .filter(({ origin }) => origin !== 'config')
      .map(({ source: { storedAs, ...source }, changes }) => ({
        ...source,
        url: storedAs ?? source.url,
        name: record.name,
        change: changes[0]?.settings ?? {},
      })),
  )
}

/** A register call for each entry of a store that none of `known` names. */
async function restOfStore(
  sources: Pick<ModelSources, 'listStore'>,
  folder: string | undefined,
  known: readonly Place[],
) {
  const inStore = (path: string): string => resolve(folder ?? '', path)
  const isAt = (url: string, name: string): boolean =>
    basename(url) === name &&
    [inStore(url), resolve(url.replace(/^file:\/\//, ''))].includes(inStore(name))
  return (await sources.listStore().catch(() => []))
    .filter((name) => !known.some(({ url }) => isAt(url, name)))
    .map((url) => ({ url, registration: {} }))
}
