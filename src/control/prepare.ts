import { requireKnownPooling } from '../artifacts/sources/hub/task.js'
import {
  readModelConfig,
  rejectOtherKeys,
  resolveModelSettings,
} from '../base/config/model-config.js'
import type { ServerConfig } from '../base/config/server-config.js'
import { readTritonConfig } from '../base/config/triton-config.js'
import { ServeError } from '../base/core/errors.js'
import { defaultHandler } from '../base/core/handler-description.js'
import {
  hasOwnHandler,
  type Identity,
  type ModelPackage,
  type ModelSources,
} from '../base/core/model-package.js'
import type { ModelValues } from '../base/core/model-settings.js'
import type { Progress } from '../base/core/progress.js'
import type { ModelSpec, PreparedModel } from '../base/core/servable.js'
import { redactUrl } from '../base/formats/messages.js'
import type { ModelEnvironment } from '../serving/models/backend.js'
import { prepareVersion } from '../serving/models/served-model.js'
import { type Registry, RegistryEntry, WorkflowEntry } from '../serving/registry.js'
import {
  type Kind,
  type Named,
  type Source,
  type VersionRecord,
  workflowVersion,
} from '../storage/serving-record.js'
import type { Prepared } from './loaded-version.js'
import type { PrecisionFlags } from './precision/at-load.js'
import type { PreparedWorkflow, PrepareWorkflow, WorkflowLoadRequest } from './prepare-workflow.js'

export type AnyLoadRequest = LoadRequest & WorkflowLoadRequest

/** Takes models and workflows alike from their sources to where their workers could start. */
export class Preparer {
  /** By id: how this server's config names a version. Its record has no credentials, and no flags. */
  readonly startupRequests = new Map<string, AnyLoadRequest>()

  constructor(
    private readonly models: PrepareModel,
    private readonly workflows: PrepareWorkflow,
    private readonly registry: Registry,
  ) {}

  async prepare(kind: Kind, request: AnyLoadRequest): Promise<Prepared> {
    return kind === 'model'
      ? this.ofModel(await this.models(request))
      : this.ofWorkflow(await this.workflows(request))
  }

  /** `isSuspect` keeps its workers out of the server's process. */
  async prepareAgain(
    { kind, name }: Named,
    { id, version, source }: VersionRecord,
    isSuspect: boolean,
    signal: AbortSignal,
  ): Promise<Prepared> {
    const request = this.startupRequests.get(id) ?? source
    const saved = isSuspect ? { ...request.saved, isolation: 'process' as const } : request.saved
    const again = { ...request, name, saved, signal, loadsOtherVersions: true }
    const prepared = await this.prepare(kind, again)
    if (prepared.version === version) return prepared
    await prepared.discard()
    throw new ServeError(
      'INVALID_MODEL',
      `Its archive now holds version ${prepared.version}. Register it again.`,
    )
  }

  ofModel(prepared: PreparedModel): Prepared {
    return {
      ...prepared,
      create: () => {
        const model = prepared.create()
        return { entry: new RegistryEntry(model), models: new Map([['', model]]) }
      },
    }
  }

  async ofWorkflow(prepared: PreparedWorkflow): Promise<Prepared> {
    const { name, models, discard } = prepared
    const { registry } = this
    const taken = models.find(
      (it) => registry.routesOf(it.name) && registry.ownerOf(it.name) !== name,
    )
    if (taken !== undefined) {
      await discard()
      const detail = `Workflow ${name} needs that name for a node.`
      throw new ServeError('CONFLICT', `Model ${taken.name} is already registered`, detail)
    }
    const create: Prepared['create'] = () => {
      const members = models.map((it) => new RegistryEntry(it.create()))
      // Only closing ends the requests that wait for one that never got warm.
      const retire = (it: RegistryEntry): Promise<void> =>
        it.isWarm ? it.drain() : it.servable.close()
      const workflow = prepared.create({ members, retire: () => Promise.all(members.map(retire)) })
      return { entry: new WorkflowEntry(workflow, members), models: workflow.ownModels }
    }
    return { name, version: workflowVersion, create, discard }
  }
}

export interface LoadRequest extends Source, PrecisionFlags {
  /** It will not be started, so it need not be quantized. */
  readonly isOnlyChecked?: boolean | undefined
  readonly recordsInputsIn?: string | undefined
  readonly name?: string | undefined
  readonly isSigned?: boolean | undefined
  readonly extraFiles?: readonly string[] | undefined
  /** Its handler and extra files are for several models, so one with its own handler takes neither. */
  readonly sharesFlags?: boolean | undefined
  /** The caller goes on to load the package's `otherVersions`, so the log need not say how to. */
  readonly loadsOtherVersions?: boolean | undefined
  /** Called once its name is known, and before anything is built or put into the store. */
  readonly onOpened?:
    | ((name: string, version: string, storedAs: string | undefined) => Promise<void>)
    | undefined
  /** In place of the server's own. */
  readonly signal?: AbortSignal | undefined
  /** For a workflow's node, whose `registration` holds the spec's settings. */
  readonly inWorkflow?: {
    readonly folder: string
    readonly isNamedAtStart: boolean
    readonly initialWorkers: number | undefined
    readonly functionNode?: { readonly name: string; readonly files: ModelPackage }
  }
}

export interface PrepareContext {
  readonly config: ServerConfig
  readonly sources: ModelSources
  readonly environment: ModelEnvironment
  onProgress(progress: Progress): void
}

/** `prepareModel`, bound to a server. */
export type PrepareModel = (request: LoadRequest) => Promise<PreparedModel>

/** Fetches and checks a model, and settles its name and settings. On failure, nothing is left. */
export async function prepareModel(
  { config, sources, environment, onProgress }: PrepareContext,
  request: LoadRequest,
): Promise<PreparedModel> {
  const { url, handler, sharesFlags, registration, storedAs, inWorkflow, deployed } = request
  const { signal = environment.signal } = request
  const isNamedAtStart = inWorkflow?.isNamedAtStart ?? registration === undefined
  const announce = announcer(request, 'model', deployed?.version)
  const opened =
    inWorkflow?.functionNode?.files ??
    (await sources.open(url, {
      namedBy: isNamedAtStart || deployed ? 'operator' : 'api',
      sha256: deployed?.sha256,
      hasHandler: handler !== undefined || config.default_service_handler !== defaultHandler,
      handler,
      workflowFolder: inWorkflow?.folder,
      extraFiles: request.extraFiles,
      sharesFlags,
      storedAs,
      beforeStoring: announce,
      isSigned: request.isSigned,
      signal,
    }))
  const files = deployed ? { ...opened, version: deployed.version } : opened
  try {
    const name = checkName(request.name ?? files.name, 'model')
    const { version } = files
    await announce(files, files.storedAs)
    const yaml = await readModelConfig(files.configFile)
    const triton = files.tritonConfigFile
      ? await readTritonConfig(files.tritonConfigFile)
      : undefined
    const { settings, notes } = resolveModelSettings({
      name,
      version,
      server: config,
      yaml: { ...yaml, values: { ...yaml.values, ...request.saved } },
      triton,
      registration: inWorkflow
        ? withoutIdleDelay(registration, { ...triton?.values, ...yaml.values })
        : request.startsWorkers
          ? undefined
          : registration,
    })
    const logger = environment.loggerFor(name, version)
    for (const { level, message } of notes) logger[level](message)
    if (files.otherVersions !== undefined && !request.loadsOtherVersions && !inWorkflow) {
      const urls = files.otherVersions.map((other) => `url=${redactUrl(other)}`).join(', ')
      logger.warn(
        `Only version ${version} of ${name} is loaded. Register the others that its version_policy asks for with ${urls}.`,
      )
    }
    const given = sharesFlags && hasOwnHandler(files) ? undefined : handler
    const chosen = given ?? files.handler ?? config.default_service_handler
    if (files.deniedBaseModel) requireKnownPooling(files, chosen, yaml.document)
    let spec: ModelSpec = {
      recordsInputsIn: request.recordsInputsIn,
      name,
      files,
      settings,
      handler: chosen,
      loadedAtStartup: isNamedAtStart,
      functionName: inWorkflow?.functionNode?.name,
      // As in TorchServe, a node starts with the spec's most workers, unless its archive has a say.
      initialWorkers: yaml.values.minWorkers === undefined ? inWorkflow?.initialWorkers : undefined,
    }
    const { precision = settings.precision, isOnlyChecked } = request
    if (precision !== 'float32' && !isOnlyChecked) {
      const { applyPrecision } = await import('./precision/at-load.js')
      spec = await applyPrecision(spec, { ...request, environment, signal, onProgress })
    }
    const model = await prepareVersion(environment, spec)
    // A model with a built-in handler holds nothing but the files.
    if (model.plan.handlerKind === 'built-in' && files.configFile !== undefined)
      await rejectOtherKeys(yaml, files.configFile)
    return model
  } catch (error) {
    await files.release({ keepDownload: storedAs !== undefined })
    throw error
  }
}

/** Calls `onOpened` once, whether or not the source is one that is stored. */
export function announcer(
  { onOpened, name }: Pick<LoadRequest, 'onOpened' | 'name'>,
  kind: Kind,
  version: string | undefined,
): (found: Identity, storedAs: string | undefined) => Promise<void> {
  let announced: Promise<void> | undefined
  return async (found, storedAs) => {
    announced ??= onOpened?.(
      checkName(name ?? found.name, kind),
      version ?? found.version ?? '',
      storedAs,
    )
    await announced
  }
}

/** A spec's delay with no batch size did nothing in TorchServe, and specs have huge ones. */
function withoutIdleDelay(spec: ModelValues | undefined, archive: ModelValues): ModelValues {
  const hasBatchSize = (spec?.batchSize ?? archive.batchSize) !== undefined
  return { ...spec, maxBatchDelay: hasBatchSize ? spec?.maxBatchDelay : undefined }
}

const maxNameLength = 200

/** A name must fit in one segment of a URL. */
export function checkName(name: string, kind: 'model' | 'workflow'): string {
  if (name.length <= maxNameLength && /^(?!\.\.?$)[^\p{Cc}/\\]+$/u.test(name)) return name
  throw new ServeError(
    kind === 'model' ? 'INVALID_MODEL' : 'INVALID_WORKFLOW',
    `Invalid ${kind} name: ${JSON.stringify(name.slice(0, maxNameLength))}`,
    `A name has 1 to ${maxNameLength} characters, with no slash and no control character.`,
  )
}
