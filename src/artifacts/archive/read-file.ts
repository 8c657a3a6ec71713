import { createHash } from 'node:crypto'
import { createReadStream } from 'node:fs'
import { open, stat } from 'node:fs/promises'
import { yamlLimits, yamlTooLarge } from '../../base/formats/yaml-limits.js'
import { explainPlaceholder } from '../onnx/stand-ins.js'

/** Enough to tell a file's format by. */
export async function readHead(path: string): Promise<Buffer> {
  const file = await open(path)
  try {
    const { buffer, bytesRead } = await file.read(Buffer.alloc(512), 0, 512, 0)
    return buffer.subarray(0, bytesRead)
  } finally {
    await file.close()
  }
}

/** Why a YAML file should not even be read into memory, if there is a reason. */
export async function explainUnreadableYaml(path: string): Promise<string | undefined> {
  if ((await stat(path)).size > yamlLimits.bytes) return `The file ${yamlTooLarge}`
  return explainPlaceholder(await readHead(path))
}

export async function sha256Of(path: string, signal: AbortSignal | undefined): Promise<string> {
  const hash = createHash('sha256')
  for await (const chunk of createReadStream(path, { signal })) hash.update(chunk)
  return hash.digest('hex')
}
