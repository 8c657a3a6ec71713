import { type ChildProcess, spawn } from 'node:child_process'
import type { Duplex } from 'node:stream'
import { messageOf, WorkerLoss } from '../core/errors.js'
import type { InferenceRequest } from '../core/inference.js'
import type { BatchTiming, ReportOutcome } from '../core/worker.js'
import { cpuMsOf } from '../system/processes.js'
import type { LoadReport } from '../wire/messages.js'
import { outcomesFrom, packForPython, payloadFrom } from '../wire/python-batch.js'
import {
  channelDescriptor,
  type FromPython,
  frameReader,
  type PythonRequest,
  type PythonSpec,
  type ToPython,
  toFrame,
} from '../wire/python-messages.js'
import { explainUnusable, pythonEntryFile } from './python-interpreter.js'
import type { Worker, WorkerOptions } from './worker.js'
import { spawnOptions, WorkerProcess } from './worker-process.js'

export interface PythonWorkerOptions extends WorkerOptions<PythonSpec> {
  /** Asked for each batch, since a Python worker follows these as it runs. */
  share(): { readonly threads: number; readonly batchSize: number }
}

type Conclusion = Extract<FromPython, { kind: 'loaded' | 'ran' }>

/** A worker in a process of the operator's Python, for a TorchServe handler. */
export class PythonWorker implements Worker {
  readonly exited: Promise<WorkerLoss>
  readonly dismissed: Promise<void>
  readonly isStuck = false
  readonly #options: PythonWorkerOptions
  readonly #child: ChildProcess
  readonly #process: WorkerProcess
  readonly #channel: Duplex | undefined
  #loss: WorkerLoss | undefined
  #hasSpoken = false
  #report: ReportOutcome | undefined
  #pending: { resolve(conclusion: Conclusion): void; reject(error: Error): void } | undefined

  constructor(
    options: PythonWorkerOptions,
    interpreter: string,
    mostBytes = Number.POSITIVE_INFINITY,
  ) {
    this.#options = options
    const args = ['-u', pythonEntryFile, 'work', String(mostBytes), options.spec.modelName]
    this.#child = spawn(interpreter, args, {
      ...spawnOptions(options.hiddenVariables),
      stdio: ['ignore', 'pipe', 'pipe', 'pipe', 'pipe'],
    })
    this.#process = new WorkerProcess(this.#child, options.logger)
    this.dismissed = this.#process.dismissed
    this.exited = this.#process.exited.then((loss) => {
      const cause = this.#hasSpoken ? undefined : explainUnusable(interpreter, this.#child.exitCode)
      this.#loss = cause === undefined ? loss : new WorkerLoss('crash', cause)
      this.#pending?.reject(this.#loss)
      return this.#loss
    })
    if (this.pid === undefined) return
    const read = frameReader((message, blob) => this.#receive(message, blob))
    this.#channel = this.#child.stdio[channelDescriptor] as Duplex
    // A write fails only if the process is gone, and its exit says why.
    this.#channel.on('error', () => {})
    this.#channel.on('data', (piece: Buffer) => {
      try {
        read(piece)
      } catch (error) {
        void this.#process.kill('Its messages cannot be read', messageOf(error))
      }
    })
  }

  get pid(): number | undefined {
    return this.#child.pid
  }

  get computedMs(): number | undefined {
    return cpuMsOf(this.pid)
  }

  get residentBytes(): number {
    return this.#process.residentBytes
  }

  get threads(): number {
    return this.#options.share().threads
  }

  async load(): Promise<LoadReport> {
    const { spec } = this.#options
    const conclusion = await this.#ask({ spec })
    return {
      provider: spec.gpuId === undefined ? { name: 'cpu' } : { name: 'cuda', deviceId: spec.gpuId },
      usesCores: conclusion.kind === 'loaded' && conclusion.usesCores,
      passedOver: [],
      inputs: undefined,
      outputs: undefined,
      joining: undefined,
      rowMs: undefined,
      handlerSettings: undefined,
    }
  }

  async run(batch: readonly InferenceRequest[], report: ReportOutcome): Promise<BatchTiming> {
    const [requests, blobs, positions]: [PythonRequest[], Uint8Array[], number[]] = [[], [], []]
    for (const [position, request] of batch.entries()) {
      const packed = packForPython(request)
      if ('kind' in packed) {
        report(position, packed)
        continue
      }
      requests.push(packed.sent)
      positions.push(position)
      for (const blob of packed.blobs) blobs.push(blob)
    }
    this.#report = (index, outcome) => report(positions[index] ?? -1, outcome)
    try {
      return (await this.#ask({ requests, ...this.#options.share() }, blobs)) as BatchTiming
    } finally {
      this.#report = undefined
    }
  }

  /** TorchServe's handlers have no step for cleaning up. */
  stop(): Promise<void> {
    return this.abandon()
  }

  abandon(): Promise<void> {
    return this.#process.kill()
  }

  #ask(task: ToPython, blobs?: readonly Uint8Array[]): Promise<Conclusion> {
    if (this.#loss !== undefined) return Promise.reject(this.#loss)
    return new Promise((resolve, reject) => {
      this.#pending = { resolve, reject }
      this.#channel?.write(toFrame(task, blobs))
    })
  }

  #receive(message: FromPython, blob: Buffer): void {
    const { logger, onMetric } = this.#options
    this.#hasSpoken = true
    if ('outcomes' in message) {
      for (const [index, outcome] of outcomesFrom(message.outcomes, blob))
        this.#report?.(index, outcome)
    }
    switch (message.kind) {
      case 'loaded':
      case 'ran':
        this.#pending?.resolve(message)
        break
      case 'error':
        this.#pending?.reject(
          new WorkerLoss(message.isMemory ? 'memory' : 'crash', message.message),
        )
        break
      case 'chunk': {
        const { index } = message
        const payload = payloadFrom(message.payload, blob)
        const wantsMore = this.#report?.(index, { kind: 'chunk', payload }) ?? false
        this.#channel?.write(toFrame({ index, wantsMore }))
        break
      }
      case 'metric':
        onMetric(message.sample)
        break
      case 'log':
        logger[message.level]({ ...message.fields, pid: this.pid }, message.message)
    }
  }
}
