/** Where a server writes the keys that it makes. Further servers in the folder count on from 2. */
export function keyFileName(number = 1): string {
  return number === 1 ? 'key_file.json' : `key_file.${number}.json`
}

/** Also true of a draft or a backup, such as `key_file.json.bak`. */
export function isKeyFileName(name: string): boolean {
  return /^key_file(\.\d+)?\.json\b/i.test(name)
}
