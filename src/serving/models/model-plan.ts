import type { Logger } from '../../base/core/logger.js'
import type { ModelSettings, WorkerRange } from '../../base/core/model-settings.js'
import type { LoadReport, ProviderChoice } from '../../runtime/wire/messages.js'
import type { Worker } from '../workers/worker.js'
import { type Claim, type CpuBudget, memoryPerWeightByte } from './cpu-budget.js'
import { chooseDevice, type DeviceOption } from './device-plan.js'
import type { ModelFileFacts } from './model-file.js'

export interface Launch {
  readonly id: number
  readonly worker: Worker
  readonly threads: number
  readonly deviceId: number | undefined
}

export interface WorkerOrder {
  readonly providers: readonly ProviderChoice[]
  readonly threads: number
  readonly checkJoining: boolean
}

export interface PlanOptions {
  readonly name: string
  readonly settings: ModelSettings
  readonly initialWorkers?: number | undefined
  readonly file: ModelFileFacts
  readonly generates?: boolean
  readonly devices: readonly DeviceOption[]
  readonly budget: CpuBudget
  readonly memory: { readonly modelLimitBytes: number }
  readonly logger: Logger
  startWorker(order: WorkerOrder): Pick<Launch, 'id' | 'worker'>
  onProven(): void
  onShareChanged(): void
}

/** From this size, a model is taken for heavy before it is timed, since loading it twice is slow. */
const heavyBytes = 2 ** 20
/** Below this, the HTTP thread is the limit, and more threads would only take its core. */
const heavyRowMs = 0.25

/** How many workers one model should have, with how many threads, on which devices. */
export class ModelPlan implements Claim {
  readonly name: string
  readonly onShareChanged: () => void
  #wanted: ModelSettings['workers']
  #count: number
  #report: LoadReport | undefined

  constructor(private readonly options: PlanOptions) {
    this.name = options.name
    this.onShareChanged = options.onShareChanged
    this.#wanted = options.settings.workers
    const { minWorkers, maxWorkers } = { minWorkers: 0, maxWorkers: 0, ...this.#wanted }
    this.#count = Math.max(minWorkers, Math.min(maxWorkers, options.initialWorkers ?? 0))
    options.budget.update(this)
  }

  /** What the first worker found. */
  get report(): LoadReport | undefined {
    return this.#report
  }

  /** False until one worker has shown that the model loads, and on what. */
  get isProven(): boolean {
    return this.#report !== undefined
  }

  get generates(): boolean {
    return this.options.generates === true
  }

  /** Its workers hold state, which is worth more than the right thread count. */
  get isStateful(): boolean {
    return this.options.settings.sequences !== undefined
  }

  get isHeavy(): boolean {
    const isOnCpu = (this.#report?.provider ?? this.options.devices[0])?.name === 'cpu'
    const isActive = 'fastestUpTo' in this.#wanted || this.#count > 0
    const isSlow = this.#report?.usesCores || (this.#report?.rowMs ?? 0) >= heavyRowMs
    return isOnCpu && isActive && (isSlow || this.options.file.weightBytes >= heavyBytes)
  }

  get workers(): number {
    if ('minWorkers' in this.#wanted) return this.#count
    return Math.min(Math.max(this.#count, this.#fastest), this.#wanted.fastestUpTo)
  }

  get cpu(): { cpus: number; cores: number; maxWorkers: number } {
    const { budget } = this.options
    const maxWorkers = this.generates ? this.#fastest : Number.POSITIVE_INFINITY
    return { cpus: budget.limits.cpus, cores: budget.coresFor(this), maxWorkers }
  }

  get #fastest(): number {
    const { budget, memory, file, settings } = this.options
    const fitting = memory.modelLimitBytes / (file.weightBytes * memoryPerWeightByte)
    return (
      this.#device?.deviceIds.length ||
      budget.fastestWorkerCount(this, fitting, settings.threadsPerWorker)
    )
  }

  get threads(): number {
    const { settings, budget } = this.options
    return settings.threadsPerWorker ?? budget.threadsPerWorker(this, this.workers)
  }

  get range(): WorkerRange {
    if ('minWorkers' in this.#wanted) return this.#wanted
    const { fastestUpTo } = this.#wanted
    const minWorkers = Math.min(this.#fastest, fastestUpTo)
    return { minWorkers, maxWorkers: Number.isFinite(fastestUpTo) ? fastestUpTo : minWorkers }
  }

  setWorkers(range: WorkerRange, count: number): void {
    this.#wanted = range
    this.setCount(count)
  }

  setCount(count: number): void {
    this.#count = count
    this.options.budget.update(this)
  }

  launch(devicesInUse: readonly (number | undefined)[]): Launch {
    const device = this.#device
    const options =
      device === undefined ? this.options.devices : [{ ...device, hardwareOnly: false }]
    const providers = options.map((option) => chooseDevice(option, devicesInUse))
    const { threads } = this
    const started = this.options.startWorker({ providers, threads, checkJoining: !this.isProven })
    return { ...started, threads, deviceId: providers[0]?.deviceId }
  }

  learn(report: LoadReport): void {
    if (this.isProven) return
    this.#report = report
    for (const reason of report.skippedProviders) {
      this.options.logger.warn(`${reason} Using the ${report.provider.name} provider instead.`)
    }
    this.options.budget.update(this)
    this.options.onProven()
  }

  close(): void {
    this.options.budget.release(this)
  }

  get #device(): DeviceOption | undefined {
    return this.options.devices.find(({ name }) => name === this.#report?.provider.name)
  }
}
