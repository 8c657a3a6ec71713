import { stat } from 'node:fs/promises'
import { basename } from 'node:path'
import { messageOf, ServeError, systemCodeOf } from '../../base/core/errors.js'
import { explainStandIn } from '../onnx/stand-ins.js'
import { freeBytesIn, orNoRoom } from './disk.js'
import { readHead } from './read-file.js'
import {
  damagedArchive,
  truncatedArchive,
  type UnpackLimits,
  UnpackTarget,
  unpackLimits,
} from './unpack-target.js'

type Format = 'zip' | 'tar' | 'tar.gz'

const contentKinds = {
  model: { code: 'INVALID_MODEL', command: 'ortserve archive' },
  workflow: { code: 'INVALID_WORKFLOW', command: 'ortserve archive-workflow' },
} as const

export interface UnpackOptions {
  /** What the archive should hold, which decides how a fault is reported. */
  readonly holds?: keyof typeof contentKinds
  readonly limits?: UnpackLimits
  /** For an archive that came out of another: the size of that one. */
  readonly outerBytes?: number | undefined
  readonly signal?: AbortSignal | undefined
}

/** Goes by the content, since archives are often misnamed. */
export async function isArchive(path: string): Promise<boolean> {
  return formatOf(await readHead(path)) !== undefined
}

/** Unpacks a zip or a tar into an empty folder, which the client removes if this rejects. */
export async function unpack(
  path: string,
  folder: string,
  { holds = 'model', limits = unpackLimits, outerBytes, signal }: UnpackOptions = {},
): Promise<void> {
  const { code, command } = contentKinds[holds]
  const name = basename(path)
  try {
    const head = await readHead(path)
    const format = formatOf(head)
    if (format === undefined) {
      throw new Error(
        explainStandIn(head) ??
          `It is neither a zip nor a tar.gz file. Make it with \`${command}\`.`,
      )
    }
    const { size } = await stat(path)
    const [packedBytes, freeBytes] = [outerBytes ?? size, await freeBytesIn(folder)]
    const target = new UnpackTarget(folder, { name, limits, packedBytes, freeBytes, signal })
    if (format === 'zip') await (await import('./unpack-zip.js')).unpackZip(path, size, target)
    else await (await import('./unpack-tar.js')).unpackTar(path, format === 'tar.gz', target)
    await target.finish()
  } catch (error) {
    const fault = orNoRoom(error, name, { folder, setting: 'state_dir' })
    if (fault instanceof ServeError) throw fault
    throw new ServeError(code, `Cannot unpack ${name}`, explainFault(fault))
  }
}

function explainFault(error: unknown): string {
  const code = systemCodeOf(error) ?? ''
  if (code === 'Z_BUF_ERROR') return truncatedArchive
  return messageOf(/^(Z|TAR)_/.test(code) ? damagedArchive(messageOf(error)) : error)
}

function formatOf(head: Buffer): Format | undefined {
  if (['PK\x03\x04', 'PK\x05\x06'].includes(head.toString('latin1', 0, 4))) return 'zip'
  if (head[0] === 0x1f && head[1] === 0x8b) return 'tar.gz'
  return ['ustar\0', 'ustar '].includes(head.toString('latin1', 257, 263)) ? 'tar' : undefined
}
