import { Connection } from './connection.js'
import type { History } from './history.js'
import type { Ports, Server } from './server.js'
import { writeModel, writeWorkflow } from './store.js'
import { type ModelName, modelNames } from './targets.js'
import { untilSolved } from './wait.js'

export interface WorkerFacts {
  readonly id: string
  readonly pid: number
  readonly status: string
}

interface Description {
  readonly modelVersion: string
  readonly workers: readonly WorkerFacts[]
}

/** Manages the server through its API. Any call that fails throws, since no fault excuses it. */
export class Operator {
  readonly #server: Server
  readonly #history: History
  readonly #store: string
  readonly #workerCounts = new Map<ModelName, number>()

  constructor(server: Server, history: History, store: string) {
    this.#server = server
    this.#history = history
    this.#store = store
  }

  async ask(api: keyof Ports, method: string, path: string): Promise<string> {
    const port = this.#server.ports?.[api]
    if (port === undefined) throw new Error(`${method} ${path}: the server is down.`)
    const connection = new Connection(() => {})
    const reply = await connection.send(port, { method, path })
    connection.cut()
    if (reply.kind === 'response' && reply.status === 200) return reply.body
    throw new Error(`${method} ${path}: ${JSON.stringify(reply)}`)
  }

  /** All through the API, so that each restart has to bring them back from its snapshot. */
  async registerAll(): Promise<void> {
    await Promise.all(modelNames.map((name) => this.#registerModel(name, 1)))
    await this.#registerWorkflow(1)
  }

  async swapModel(name: ModelName): Promise<void> {
    const old = this.#history.defaultVersion(name)
    await this.#registerModel(name, old + 1)
    await this.#makeDefault(name, old + 1)
    await this.ask('management', 'DELETE', `/models/${name}/${old}`)
  }

  /** Takes a swap that was cut short to its end, from whichever step the server has kept. */
  async finishSwap(name: ModelName, version: number): Promise<void> {
    const kept = (await this.#describe(name)).map(({ modelVersion }) => Number(modelVersion))
    if (kept.includes(version)) this.#workerCounts.delete(name)
    else if (this.#history.newestVersion(name) < version) await this.#registerModel(name, version)
    else throw new Error(`Version ${version} of ${name} was registered, and is gone.`)
    await this.#makeDefault(name, version)
    if (kept.includes(version - 1)) {
      await this.ask('management', 'DELETE', `/models/${name}/${version - 1}`)
    }
  }

  swapWorkflow(): Promise<void> {
    const version = this.#history.defaultVersion('flow') + 1
    return this.#history.swap('flow', version, () => this.#registerWorkflow(version))
  }

  workerCount(name: ModelName): number {
    return this.#workerCounts.get(name) ?? 1
  }

  async scale(name: ModelName, count: number): Promise<void> {
    await this.ask('management', 'PUT', `/models/${name}?min_worker=${count}&synchronous=true`)
    this.#workerCounts.set(name, count)
  }

  /**
   * Resolves with the workers once the model is as it was last set: that version alone, and that
   * many ready. With `formerWorkers`, one of those must be gone.
   */
  async untilWhole(name: ModelName, formerWorkers: readonly WorkerFacts[] = []) {
    let workers: readonly WorkerFacts[] = []
    await untilSolved(async () => {
      const versions = await this.#describe(name)
      const [model, ...others] = versions
      workers = model?.workers ?? []
      const isGone = ({ id }: WorkerFacts): boolean => workers.every((it) => it.id !== id)
      const isWhole =
        others.length === 0 &&
        model?.modelVersion === String(this.#history.defaultVersion(name)) &&
        workers.length === this.workerCount(name) &&
        workers.every(({ status }) => status === 'READY') &&
        (formerWorkers.length === 0 || formerWorkers.some(isGone))
      return isWhole ? undefined : `${name} is not as it was set: ${JSON.stringify(versions)}`
    })
    return workers
  }

  async untilNewWorker(name: ModelName, known: readonly WorkerFacts[]) {
    let found: WorkerFacts | undefined
    await untilSolved(async () => {
      const [model] = await this.#describe(name)
      found = model?.workers.find(({ id }) => known.every((it) => it.id !== id))
      return found === undefined ? `${name} has started no worker.` : undefined
    })
    return found
  }

  async #describe(name: ModelName): Promise<Description[]> {
    return JSON.parse(await this.ask('management', 'GET', `/models/${name}/all`))
  }

  #makeDefault(name: ModelName, version: number): Promise<void> {
    return this.#history.swap(name, version, () =>
      this.ask('management', 'PUT', `/models/${name}/${version}/set-default`),
    )
  }

  async #registerModel(name: ModelName, version: number): Promise<void> {
    const url = await writeModel(this.#store, name, version)
    await this.ask('management', 'POST', `/models?url=${url}&initial_workers=1`)
    this.#workerCounts.delete(name)
  }

  async #registerWorkflow(version: number): Promise<void> {
    const url = await writeWorkflow(this.#store, version)
    await this.ask('management', 'POST', `/workflows?url=${url}&workflow_name=flow&replace=true`)
  }
}
