import { ServeError } from '../base/core/errors.js'
import type { PreparedModel } from '../base/core/servable.js'
import { type Registry, RegistryEntry, WorkflowEntry } from '../serving/registry.js'
import {
  type Kind,
  type Named,
  type VersionRecord,
  workflowVersion,
} from '../storage/serving-record.js'
import type { Prepared } from './loaded-version.js'
import type { LoadRequest, ModelIntake } from './model-intake.js'
import type { PreparedWorkflow, WorkflowIntake, WorkflowLoadRequest } from './workflow-intake.js'

export type Order = LoadRequest & WorkflowLoadRequest

/** Takes models and workflows alike from their sources to where their workers could start. */
export class Preparation {
  /** By id: how this server's config names a version. Its record has no credentials, and no flags. */
  readonly namedOrders = new Map<string, Order>()

  constructor(
    private readonly models: ModelIntake,
    private readonly workflows: WorkflowIntake,
    private readonly registry: Registry,
  ) {}

  async prepare(kind: Kind, order: Order): Promise<Prepared> {
    return kind === 'model'
      ? this.ofModel(await this.models(order))
      : this.ofWorkflow(await this.workflows(order))
  }

  /** `isSuspect` keeps its workers out of the server's process. */
  async prepareAgain(
    { kind, name }: Named,
    { id, version, source }: VersionRecord,
    isSuspect: boolean,
    signal: AbortSignal,
  ): Promise<Prepared> {
    const order = this.namedOrders.get(id) ?? source
    const saved = isSuspect ? { ...order.saved, isolation: 'process' as const } : order.saved
    const again = { ...order, name, saved, signal, loadsOtherVersions: true }
    const prepared = await this.prepare(kind, again)
    if (prepared.version === version) return prepared
    await prepared.discard()
    throw new ServeError(
      'INVALID_MODEL',
      `Its archive now holds version ${prepared.version}. Register it again.`,
    )
  }

  ofModel(candidate: PreparedModel): Prepared {
    return {
      ...candidate,
      create: () => {
        const model = candidate.create()
        return { entry: new RegistryEntry(model), models: new Map([['', model]]) }
      },
    }
  }

  async ofWorkflow(candidate: PreparedWorkflow): Promise<Prepared> {
    const { name, models, discard } = candidate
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
      // Only closing answers the requests that wait for one that never got warm.
      const retire = (it: RegistryEntry): Promise<void> =>
        it.isWarm ? it.drain() : it.servable.close()
      const workflow = candidate.create({ members, retire: () => Promise.all(members.map(retire)) })
      return { entry: new WorkflowEntry(workflow, members), models: workflow.ownModels }
    }
    return { name, version: workflowVersion, create, discard }
  }
}
