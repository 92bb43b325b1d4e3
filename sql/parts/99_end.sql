DROP PROCEDURE _fitmodel._ml_declare(text, text, text, text, text);
