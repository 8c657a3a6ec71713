export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0)
}

export function elementCount(dims: readonly number[]): number {
  return dims.reduce((product, size) => product * size, 1)
}
