// Builds archives byte by byte, so that tests can make the ones that no library would write.
import { readdirSync, readFileSync } from 'node:fs'
import { join, relative } from 'node:path'
import { crc32, deflateRawSync, gzipSync } from 'node:zlib'
import { Header } from 'tar'

export function bytesOf(content) {
  const isRaw = typeof content === 'string' || ArrayBuffer.isView(content)
  return Buffer.from(isRaw ? content : JSON.stringify(content))
}

/** Every file below `folder`, as `{ 'a/b.txt': Buffer }`. */
export function readTree(folder) {
  return Object.fromEntries(
    readdirSync(folder, { recursive: true, withFileTypes: true })
      .filter((entry) => !entry.isDirectory())
      .map((entry) => join(entry.parentPath, entry.name))
      .map((path) => [relative(folder, path), readFileSync(path)]),
  )
}

export function under(folder, files) {
  return Object.fromEntries(Object.entries(files).map(([name, v]) => [`${folder}/${name}`, v]))
}

function littleEndian(...fields) {
  return Buffer.concat(
    fields.map(([size, value]) => {
      const field = Buffer.alloc(size)
      field.writeUIntLE(value, 0, size)
      return field
    }),
  )
}

/** A zip of `{ name: content }`. `overrides[name]` may set `method`, `flags`, `mode` and `size`. */
export function zipOf(files, overrides = {}) {
  const parts = []
  const directory = []
  let offset = 0
  for (const [entry, content] of Object.entries(files)) {
    const name = Buffer.from(entry)
    const data = bytesOf(content)
    const own = Object.hasOwn(overrides, entry) ? overrides[entry] : {}
    const { method = 8, flags = 0, mode = 0, size = data.length } = own
    const stored = method === 8 ? deflateRawSync(data) : data
    const common = Buffer.concat([
      littleEndian([2, 20], [2, flags], [2, method], [4, 0], [4, crc32(data)]),
      littleEndian([4, stored.length], [4, size], [2, name.length], [2, 0]),
    ])
    const local = Buffer.concat([Buffer.from('PK\x03\x04'), common, name, stored])
    const place = littleEndian([6, 0], [4, mode * 0x10000], [4, offset])
    directory.push(Buffer.concat([Buffer.from('PK\x01\x02\x14\x03'), common, place, name]))
    parts.push(local)
    offset += local.length
  }
  const listing = Buffer.concat(directory)
  const count = [2, directory.length]
  const end = littleEndian([4, 0], count, count, [4, listing.length], [4, offset], [2, 0])
  return Buffer.concat([...parts, listing, Buffer.from('PK\x05\x06'), end])
}

/** A tar of `{ name: content }`. `overrides[name]` may set any field of the header. */
export function tarOf(files, overrides = {}) {
  const blocks = Object.entries(files).flatMap(([path, content]) => {
    const data = bytesOf(content)
    const header = Buffer.alloc(512)
    const own = Object.hasOwn(overrides, path) ? overrides[path] : {}
    new Header({ path, size: data.length, mode: 0o644, type: 'File', ...own }).encode(header)
    return [header, data, Buffer.alloc(-data.length & 511)]
  })
  return Buffer.concat([...blocks, Buffer.alloc(1024)])
}

export function tarGzOf(files, overrides) {
  return gzipSync(tarOf(files, overrides))
}
