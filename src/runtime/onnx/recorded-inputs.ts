// Keeps what a model's graphs are given, so that quantization can calibrate on what the handler makes.
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { deserialize, serialize } from 'node:v8'
import type { Tensors } from '../../base/core/tensor.js'
import type { RuntimeSession } from './runtime.js'

/** For each graph. A decoder's inputs hold its whole cache at every step. */
const maxBytes = 256 * 2 ** 20

/** It records only while `folder` exists, so that the server can leave the warm-up out. */
export function recording(session: RuntimeSession, file: string, folder: string): RuntimeSession {
  let [runs, bytes] = [0, 0]
  return {
    ...session,
    run(inputs, outputNames) {
      if (bytes < maxBytes && existsSync(folder)) {
        const saved = serialize(inputs)
        bytes += saved.length
        writeFileSync(join(folder, `${runs++} ${basename(file)}`), saved)
      }
      return session.run(inputs, outputNames)
    },
  }
}

export function listRecorded(file: string, folder: string): (() => Tensors)[] {
  return readdirSync(folder)
    .filter((name) => name.replace(/^\d+ /, '') === basename(file))
    .map((name) => () => deserialize(readFileSync(join(folder, name))))
}
