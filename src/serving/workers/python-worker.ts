import { spawn } from 'node:child_process'
import type { Duplex } from 'node:stream'
import { WorkerLoss } from '../../base/core/errors.js'
import type { InferenceRequest } from '../../base/core/inference.js'
import type { BatchTiming, ReportOutcome } from '../../base/core/worker.js'
import { explainUnusable } from '../../base/system/python.js'
import { channelDescriptor } from '../../runtime/wire/channel.js'
import { frameReader, writeFrame } from '../../runtime/wire/frames.js'
import type { ChunkAck, LoadReport } from '../../runtime/wire/messages.js'
import {
  type FromPython,
  outcomesFrom,
  type PythonRequest,
  type PythonSpec,
  packForPython,
  payloadFrom,
  type ToPython,
} from '../../runtime/wire/python.js'
import { spawnOptions, WorkerProcess } from '../hosts/worker-process.js'
import { pythonEntryFile } from './python-interpreter.js'
import { Worker, type WorkerOptions } from './worker.js'

export interface PythonWorkerOptions extends WorkerOptions<PythonSpec> {
  /** Asked for each batch, since a Python worker follows these as it runs. */
  share(): { readonly threads: number; readonly batchSize: number }
}

/** A worker in a process of the operator's Python, for a TorchServe handler. */
export class PythonWorker extends Worker<PythonWorkerOptions, ToPython> {
  readonly exited: Promise<WorkerLoss>
  readonly #channel: Duplex | undefined
  #hasSpoken = false

  constructor(
    options: PythonWorkerOptions,
    interpreter: string,
    maxBytes = Number.POSITIVE_INFINITY,
  ) {
    super(options)
    const args = ['-u', pythonEntryFile, 'work', String(maxBytes), options.spec.modelName]
    const spawned = spawn(interpreter, args, {
      ...spawnOptions(options.hiddenVariables),
      stdio: ['ignore', 'pipe', 'pipe', 'pipe', 'pipe'],
    })
    this.child = new WorkerProcess(spawned, options.logger)
    this.exited = this.child.exited.then((loss) => {
      const cause = this.#hasSpoken ? undefined : explainUnusable(interpreter, spawned.exitCode)
      return this.lost(cause === undefined ? loss : new WorkerLoss('crash', cause))
    })
    const read = frameReader((message: FromPython, blob) => this.#receive(message, blob))
    this.#channel = this.child.openChannel(channelDescriptor, read)
  }

  override get threads(): number {
    return this.options.share().threads
  }

  async load(): Promise<LoadReport> {
    const { spec } = this.options
    const { usesCores } = await this.call<{ usesCores: boolean }>({ message: { spec } })
    return {
      provider: spec.gpuId === undefined ? { name: 'cpu' } : { name: 'cuda', deviceId: spec.gpuId },
      usesCores,
      skippedProviders: [],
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
    this.report = (index, outcome) => report(positions[index] ?? -1, outcome)
    try {
      return await this.call({ message: { requests, ...this.options.share() }, blobs })
    } finally {
      this.report = undefined
    }
  }

  protected send(given: ToPython | ChunkAck): void {
    const { message, blobs }: ToPython = 'message' in given ? given : { message: given }
    if (this.#channel !== undefined) writeFrame(this.#channel, message, blobs)
  }

  #receive(message: FromPython, blob: Buffer): void {
    this.#hasSpoken = true
    if ('outcomes' in message)
      this.receive({ kind: 'outcomes', outcomes: outcomesFrom(message.outcomes, blob) })
    switch (message.kind) {
      case 'loaded':
      case 'ran':
        this.endTask()?.resolve({ ...message, outcomes: undefined })
        break
      case 'error':
        this.endTask()?.reject(
          new WorkerLoss(message.isMemory ? 'memory' : 'crash', message.message),
        )
        break
      case 'chunk':
        this.receive({ ...message, payload: payloadFrom(message.payload, blob) })
        break
      case 'metric':
        this.receive(message)
        break
      case 'log':
        this.receive({ ...message, fields: { ...message.fields, pid: this.pid } })
    }
  }
}
