import { applyDecorators } from '@nestjs/common';
import { Type } from 'class-transformer';
import { Matches, ValidateBy, validateSync } from 'class-validator';

/** What is wrong with an object, as one line. Empty if nothing is. */
export function problemsOf(object: object): string {
  return validateSync(object)
    .flatMap((error) => Object.values(error.constraints!))
    .join('; ');
}

export function IsName(): PropertyDecorator {
  const message = '$property must be a line of text, of 1 to 100 characters';
  return Matches(/^(?=.*\S)\P{Cc}{1,100}$/u, { message });
}

/** One message, where `@IsInt() @Min() @Max()` gives three for a value that is no number. */
export function IsWhole(min: number, max: number): PropertyDecorator {
  return ValidateBy({
    name: 'isWhole',
    validator: {
      validate: (value: number) => Number.isInteger(value) && value >= min && value <= max,
      defaultMessage: () => `$property must be a whole number from ${min} to ${max}`,
    },
  });
}

/** For a number that arrives as text, in a URL or in the environment. */
export function ParseWhole(min: number, max: number): PropertyDecorator {
  return applyDecorators(
    Type(() => Number),
    IsWhole(min, max),
  );
}

export function IsEncoding(): PropertyDecorator {
  const validate = (name: string): boolean => {
    try {
      return Boolean(new TextDecoder(name));
    } catch {
      return false;
    }
  };
  const defaultMessage = (): string => '$property must be a name such as utf-8 or windows-1252';
  return ValidateBy({ name: 'isEncoding', validator: { validate, defaultMessage } });
}
