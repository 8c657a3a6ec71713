// A model's YAML config, for an interpreter that has no PyYAML.
import { readFile } from 'node:fs/promises'
import { ServeError } from '../../base/core/errors.js'
import { decodeText } from '../../base/formats/text-file.js'
import { parseYaml } from '../../base/formats/yaml.js'
import type { TypedValue } from '../../runtime/wire/python.js'

/** What PyYAML takes for booleans, besides `true` and `false`. */
const yes = /^(yes|Yes|YES|on|On|ON)$/
const no = /^(no|No|NO|off|Off|OFF)$/
const integer = /^([+-]?\d[\d_]*|0x[\da-fA-F]+|0o[0-7]+)$/

export async function readTypedConfig(path: string | undefined): Promise<TypedValue> {
  if (path === undefined) return { dict: [] }
  const { visit } = await import('yaml')
  const refuse = (origin: string, fault: string) => new ServeError('INVALID_CONFIG', origin, fault)
  const { tree } = await parseYaml(decodeText(await readFile(path)), path, refuse)
  visit(tree, {
    Scalar(_, node) {
      const { source = '', type, tag } = node
      if (type !== 'PLAIN' || (tag !== undefined && !tag.endsWith(':int'))) return
      if (integer.test(source)) node.value = BigInt(source.replaceAll('_', ''))
      else if (yes.test(source) || no.test(source)) node.value = yes.test(source)
    },
  })
  return typed(tree.toJS({ mapAsMap: true }) ?? new Map())
}

function typed(value: unknown): TypedValue {
  if (value instanceof Map) return { dict: [...value].map(([key, it]) => [typed(key), typed(it)]) }
  if (Array.isArray(value)) return value.map(typed)
  if (typeof value === 'bigint') return { int: String(value) }
  if (typeof value === 'number') return { float: String(value) }
  if (value instanceof Date) return value.toISOString()
  return value as string | boolean | null
}
