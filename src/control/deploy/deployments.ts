import { createHash, randomBytes } from 'node:crypto'
import type { Cancel } from '../../base/core/clock.js'
import { errorFrom, ServeError, serverStopping } from '../../base/core/errors.js'
import { Mutex } from '../../base/core/mutex.js'
import { isS3Url } from '../../base/formats/paths.js'
import type { Cluster } from '../../storage/cluster.js'
import type { RecordStore } from '../../storage/record-store.js'
import { chooseVersion, requireAllowedStore } from './admission.js'
import { DeploymentStore } from './deployment-store.js'
import type { Pipeline } from './pipeline.js'
import { type Deployment, type DeploymentReport, reportOf, stageNames } from './record.js'
import type { Spec } from './spec.js'
import type { DeployDependencies } from './stage.js'

interface DeploymentsOptions extends DeployDependencies {
  readonly recordStore: RecordStore
  readonly cluster: Cluster | undefined
  readonly allowedUrls: readonly RegExp[]
}

const catchUpMs = 600_000

/** Accepts, resumes and reports deployments. What runs them is loaded with the first. */
export class Deployments {
  readonly #runs = new Map<string, { readonly pipeline: Pipeline; readonly over: Promise<void> }>()
  readonly #store: DeploymentStore
  #stopSyncing: Cancel | undefined
  #isSyncing = false
  readonly #saves = new Mutex()
  readonly #submissions = new Mutex()
  /** Two deployments at once would spoil each other's measurements. */
  readonly #exclusive = new Mutex()
  #isSuspended = false

  constructor(private readonly options: DeploymentsOptions) {
    this.#store = new DeploymentStore(options.recordStore, options.cluster)
  }

  /** Resumes what an earlier server left unfinished and, from now on, what a dead replica leaves. */
  async resume(): Promise<void> {
    const { cluster } = this.options
    if (cluster === undefined) return this.#adopt()
    this.#stopSyncing = cluster.onBeat(() => void this.#syncWithReplicas())
  }

  /** Resolves once it is recorded. The same spec again gives the earlier deployment, unless that has failed. */
  async submit(
    text: Uint8Array,
    fileName: string,
    base: string | undefined,
  ): Promise<{ report: DeploymentReport; isNew: boolean }> {
    this.options.management.requireModelApi()
    const spec = await (await import('./spec.js')).readSpec(text, fileName, base)
    const { id, isNew } = await this.#submissions.run(() => this.#admit(spec))
    return { report: await this.get(id), isNew }
  }

  /** The newest first. */
  async list(model: string | undefined): Promise<DeploymentReport[]> {
    const all = await this.#all()
    return all.filter(({ name }) => name === (model ?? name)).map((it) => this.#report(it, all))
  }

  async get(id: string): Promise<DeploymentReport> {
    const running = this.#runs.get(id)?.pipeline.deployment
    const all = running?.state === 'running' ? [running] : await this.#all()
    const deployment = all.find((it) => it.id === id)
    if (deployment !== undefined) {
      const isStillLoading = await this.#isStillLoading(deployment)
      return this.#report(isStillLoading ? { ...deployment, state: 'running' } : deployment, all)
    }
    throw new ServeError(
      'DEPLOYMENT_NOT_FOUND',
      `Deployment not found: ${id}`,
      'GET /deployments lists them.',
    )
  }

  /** Resolves once it is rolled back, or its replica has been asked to. One that is over stays as it is. */
  async cancel(id: string): Promise<DeploymentReport> {
    const run = this.#runs.get(id)
    const report = await this.get(id)
    if (run === undefined && report.status === 'running') await this.#store.requestCancel(report)
    run?.pipeline.stop('cancel')
    if (!run?.pipeline.deployment.isPromoting) await run?.over
    return this.get(id)
  }

  /** Ends the stages that are in progress, and leaves the rest for the next start. */
  async suspend(): Promise<void> {
    this.#isSuspended = true
    this.#stopSyncing?.()
    await this.#submissions.idle()
    for (const { pipeline } of this.#runs.values()) pipeline.stop('shutdown')
    await Promise.all([...this.#runs.values()].map(({ over }) => over))
  }

  async #admit(spec: Spec): Promise<{ id: string; isNew: boolean }> {
    const { registry, clock, allowedUrls, cluster, defaultStore } = this.options
    if (this.#isSuspended) throw errorFrom(serverStopping)
    requireAllowedStore(spec, allowedUrls)
    if (cluster !== undefined && spec.store === undefined && !isS3Url(defaultStore)) {
      const detail = 'Add "store: s3://BUCKET/PREFIX", or a folder that they all have.'
      throw new ServeError('BAD_REQUEST', 'The other replicas could not read the archive', detail)
    }
    const specDigest = createHash('sha256').update(JSON.stringify(spec)).digest('hex')
    const earlier = (await this.#all()).filter(({ name }) => name === spec.name)
    const running = earlier.find(({ state }) => state === 'running')
    const wentLive = earlier.filter(({ state }) => state === 'succeeded')
    const done = wentLive.find(
      ({ version }) => version === spec.version && registry.has(spec.name, version),
    )
    const same = [running, done].find((it) => it?.specDigest === specDigest)
    if (same !== undefined) return { id: same.id, isNew: false }
    if (running !== undefined) {
      const detail = `Wait for it, or cancel it with DELETE /deployments/${running.id}.`
      throw new ServeError(
        'CONFLICT',
        `Version ${running.version} of ${spec.name} is being deployed`,
        detail,
      )
    }
    const usedVersions = wentLive.map(({ version }) => version)
    const deployment: Deployment = {
      id: randomBytes(6).toString('hex'),
      name: spec.name,
      version: chooseVersion(spec, usedVersions, this.options),
      spec,
      specDigest,
      state: 'running',
      createdAt: clock.epoch(),
      stages: stageNames.map((name) => ({ name, state: 'pending', attempts: 0, durationMs: 0 })),
      interruptions: 0,
    }
    if (!(await this.#store.create(deployment)))
      throw new ServeError('CONFLICT', `Another replica has just begun to deploy ${spec.name}`)
    await this.#start(deployment)
    return { id: deployment.id, isNew: true }
  }

  async #start(deployment: Deployment): Promise<void> {
    const { Pipeline } = await import('./pipeline.js')
    const pipeline: Pipeline = new Pipeline(
      deployment,
      this.options,
      () => this.#save(pipeline),
      this.#exclusive,
    )
    const over = pipeline.run().finally(() => this.#runs.delete(deployment.id))
    this.#runs.set(deployment.id, { pipeline, over })
  }

  /** Saves take turns, so that an earlier state never overwrites a later one. */
  #save(pipeline: Pipeline): Promise<void> {
    return this.#saves.run(async () => {
      const claim = await this.#store.save(pipeline.deployment)
      if (claim === undefined) pipeline.stop('shutdown')
      else if (claim.isCancelled) pipeline.stop('cancel')
    })
  }

  #adopt(): Promise<void> {
    return this.#submissions.run(async () => {
      if (this.#isSuspended) return
      for (const deployment of await this.#store.adopt(new Set(this.#runs.keys())))
        await this.#start(deployment)
    })
  }

  /** Adopts orphans, and saves this replica's progress. A failure is retried at the next heartbeat. */
  async #syncWithReplicas(): Promise<void> {
    if (this.#isSyncing) return
    this.#isSyncing = true
    await Promise.allSettled([
      this.#adopt(),
      ...[...this.#runs.values()].map(({ pipeline }) => this.#save(pipeline)),
    ])
    this.#isSyncing = false
  }

  async #all(): Promise<Deployment[]> {
    const stored = await this.#store.list()
    return stored
      .map((it) => this.#runs.get(it.id)?.pipeline.deployment ?? it)
      .sort((one, other) => other.createdAt - one.createdAt)
  }

  /** A version that another replica has just deployed would look torn down until it has loaded here. */
  async #isStillLoading({
    id,
    name,
    version,
    state,
    finishedAt = 0,
  }: Deployment): Promise<boolean> {
    const { records, reconciler, clock } = this.options
    const isRecent = state === 'succeeded' && clock.epoch() - finishedAt < catchUpMs
    if (!records.isShared || !isRecent || this.#runs.has(id)) return false
    await records.refresh()
    return reconciler
      .all('model')
      .some(
        (it) =>
          it.named.name === name &&
          it.version.version === version &&
          it.failures === 0 &&
          !it.loaded?.entry.isWarm,
      )
  }

  #report(deployment: Deployment, all: readonly Deployment[]): DeploymentReport {
    const { id, name, version } = deployment
    const latest = all.find(
      (it) => it.name === name && it.version === version && it.state === 'succeeded',
    )
    const standings = latest === deployment ? this.options.traffic.standings(name) : []
    const standing = standings.find((it) => it.version === version)
    return reportOf(deployment, standing, this.#runs.get(id)?.pipeline.runningMs)
  }
}
