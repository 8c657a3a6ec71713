// A worker's side of its socket, in a host's thread or in a process of its own.

import { existsSync, readlinkSync } from 'node:fs'
import type { Socket } from 'node:net'
import { messageOf } from '../../base/core/errors.js'
import { placeInScript } from '../../base/formats/stack.js'
import type { LoadedGenerator } from '../generation/loaded-generator.js'
import type { NativeGuard } from '../onnx/native-guard.js'
import type { ShareSession } from '../onnx/runtime.js'
import { readFromServer, sendToServer } from '../wire/channel.js'
import type { FromWorker, Task, WorkerSpec } from '../wire/messages.js'
import type { ServerLink } from './link.js'
import { type LoadedModel, loadModel } from './loaded-model.js'
import type { Poller } from './poller.js'

/** Does the server's tasks, one at a time. A pooled thread holds several instances. */
export function serveTasks(socket: Socket, guard: NativeGuard, share: ShareSession): void {
  const instances = new Map<number, LoadedModel | LoadedGenerator>()
  const pendingAcks = new Map<number, (wantsMore: boolean) => void>()
  const unwanted = new Set<number>()
  const send = (message: FromWorker): void => sendToServer(socket, message)
  let poller: Poller | undefined
  const link: ServerLink = {
    unwanted,
    send,
    sendChunk: (index, payload) =>
      new Promise((resolve) => {
        pendingAcks.set(index, resolve)
        send({ kind: 'chunk', index, payload })
      }),
    flushed: () =>
      socket.writableLength === 0 ? undefined : new Promise((it) => socket.write('', () => it())),
    onDeviceLost: (cause) => send({ kind: 'deviceLost', cause }),
    guard,
    share,
  }

  async function perform(task: Task): Promise<FromWorker> {
    guard.isCancelled = false
    if (unwanted.size > 0) unwanted.clear()
    if (task.kind === 'load') {
      const model = await load(task.spec, link)
      instances.set(task.spec.instance, model)
      if (task.spec.mayPoll) poller ??= new (await import('./poller.js')).Poller(socket, guard)
      return { kind: 'result', value: { ...model.report, procPath: procPathOfThread() } }
    }
    const model = instances.get(task.instance)
    if (task.kind === 'dispose') return { kind: 'result', value: await model?.dispose() }
    if (task.kind === 'run' && model !== undefined && 'run' in model)
      return model.run(task.requests, task.limits)
    if (task.kind === 'step' && model !== undefined && 'step' in model)
      return { kind: 'result', value: await model.step(task) }
    throw new Error('The worker has no such model.')
  }

  // A write fails only once the server has given this worker up.
  socket.on('error', () => {})
  readFromServer(socket, (message) => {
    if (message.kind === 'ack') {
      if (!message.wantsMore) unwanted.add(message.index)
      pendingAcks.get(message.index)?.(message.wantsMore)
      pendingAcks.delete(message.index)
    } else if (message.kind === 'forget') {
      instances.delete(message.instance)
    } else {
      perform(message)
        .then((reply) => {
          send(reply)
          if (message.kind === 'run') poller?.onBatchEnded(message.requests.length)
        })
        .catch((error: unknown) => {
          const place = error instanceof Error ? placeInScript(String(error.stack)) : undefined
          send({ kind: 'error', message: (place ? `${place}: ` : '') + messageOf(error) })
        })
    }
  })
}

async function load(spec: WorkerSpec, link: ServerLink): Promise<LoadedModel | LoadedGenerator> {
  if (spec.generator === undefined) return loadModel(spec, link)
  const { loadGenerator } = await import('../generation/loaded-generator.js')
  return loadGenerator(spec, spec.generator, link)
}

function procPathOfThread(): string | undefined {
  return existsSync('/proc/thread-self') ? readlinkSync('/proc/thread-self') : undefined
}
