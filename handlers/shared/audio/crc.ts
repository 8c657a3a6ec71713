/** For a checksum that takes each byte's highest bit first. `polynomial` lacks its leading term. */
export function crcTable(bits: 8 | 16 | 32, polynomial: number): Int32Array {
  const mask = -1 >>> (32 - bits)
  return Int32Array.from({ length: 256 }, (_, byte) => {
    let crc = byte << (bits - 8)
    for (let bit = 0; bit < 8; bit++)
      crc = ((crc << 1) ^ (crc >>> (bits - 1) ? polynomial : 0)) & mask
    return crc
  })
}
